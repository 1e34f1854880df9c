#include "bindings/c/core/handles.hpp"
#include "ops/attention/cache.hpp"
#include "ops/retention/gates.hpp"
#include "ops/views.hpp"

namespace retain::c {
namespace {

enum class Preset { standard, xpos_retention, xpos, retnet, rope, none };

static_assert(static_cast<int>(Preset::none) == RETAIN_PRESET_NONE &&
              static_cast<int>(Gate::channel) == RETAIN_GATE_CHANNEL &&
              static_cast<int>(PairLayout::half) == RETAIN_LAYOUT_HALF &&
              static_cast<int>(Mask::window) == RETAIN_MASK_WINDOW &&
              static_cast<int>(Mask::blockwise) == RETAIN_MASK_BLOCKWISE &&
              static_cast<int>(Form::parallel) == RETAIN_FORM_PARALLEL &&
              static_cast<int>(Form::recurrent) == RETAIN_FORM_RECURRENT &&
              static_cast<int>(DType::bf16) == RETAIN_BF16 &&
              static_cast<int>(DType::f16) == RETAIN_F16);

Spec preset_of(const retain_spec& spec, Preset standard) {
  Shape shape = {spec.heads, spec.key_dim, spec.value_dim};
  if (spec.kv_heads != 0) shape.kv_heads = spec.kv_heads;
  if (spec.qk_heads != 0) shape.qk_heads = spec.qk_heads;
  if (spec.gate != 0 || spec.delta_rule != 0) standard = Preset::none;
  if (spec.rotary_dim != 0) {
    shape.rotary_dim = spec.rotary_dim == RETAIN_NO_ROTATION ? 0 : spec.rotary_dim;
  }
  const double scale_base = spec.scale_base != 0 ? spec.scale_base : Spec::kScaleBase;
  const Preset chosen = to_enum(spec.preset, Preset::none, "spec.preset");
  switch (chosen == Preset::standard ? standard : chosen) {
    case Preset::xpos:
      return Spec::xpos(shape, scale_base);
    case Preset::retnet:
      return Spec::retnet(shape);
    case Preset::rope:
      return Spec::rope(shape);
    case Preset::none:
      return Spec::gated(shape, Gate::none);
    default:
      return Spec::xpos_retention(shape, scale_base);
  }
}

Spec to_spec(const retain_spec* theirs, Preset standard) {
  const retain_spec given = read(&at(theirs, "spec"), "spec");
  Spec spec = preset_of(given, standard);
  spec.layout = to_enum(given.layout, PairLayout::half, "spec.layout");
  spec.gate = to_enum(given.gate, Gate::channel, "spec.gate");
  spec.delta_rule = to_enum(given.delta_rule, true, "spec.delta_rule");
  if (given.scale != 0) spec.scale = given.scale;
  // Each is used, and then refused for its size, if only its pointer is set.
  const auto theta = array(given.theta, given.theta_count, "spec.theta");
  const auto log_decay = array(given.log_decay, given.log_decay_count, "spec.log_decay");
  if (given.theta != nullptr) spec.theta.clear();
  for (const double radians : theta) spec.theta.push_back(Angle::from_radians(radians));
  if (given.log_decay != nullptr) spec.log_decay.assign(log_decay.begin(), log_decay.end());
  return spec;
}

AttentionOptions to_attention_options(const retain_attention_options& options) {
  const auto slopes =
      array(options.alibi_slopes, options.alibi_slope_count, "options.alibi_slopes");
  require(options.alibi_slopes == nullptr || !slopes.empty(),
          "options.alibi_slopes is set, but alibi_slope_count is 0");
  return {.mask = to_enum(options.mask, Mask::blockwise, "options.mask"),
          .block = options.block,
          .alibi_slopes = {slopes.begin(), slopes.end()},
          .keep = options.keep};
}

MutableView to_view(const retain_view& view, const char* name) {
  require(view.dtype >= RETAIN_F32 && view.dtype <= RETAIN_F16, name, ".dtype is ", view.dtype,
          ", but must be RETAIN_F32, RETAIN_BF16 or RETAIN_F16");
  return {const_cast<void*>(view.data),
          static_cast<DType>(view.dtype),
          {view.heads, view.tokens, view.channels},
          {view.head_stride, view.token_stride, view.channel_stride}};
}

template <class Item, class Memory>
std::span<const Item> translate(retain_context& context, const char* operation, const Spec& spec,
                                std::span<const retain_op_item> items,
                                std::span<const retain_gates> gates) {
  return context.translate<Item>(items.size(), [&](std::size_t i) {
    const retain_op_item& item = items[i];
    Memory* memory = std::get_if<Memory>(&handle(item.state, "state").memory);
    require(memory != nullptr, "state belongs to another kind of operator");
    Item ours = {memory, to_view(item.q, "q"), to_view(item.k, "k"), to_view(item.v, "v"),
                 to_view(item.out, "out")};
    // The operator does this too, but would not say which item is wrong.
    detail::validate_views(operation, spec.shape, ours.q, ours.k, ours.v, ours.out);
    if constexpr (std::is_same_v<Item, RetentionItem>) {
      if (!gates.empty()) ours.gates = {to_view(gates[i].g, "g"), to_view(gates[i].beta, "beta")};
      detail::validate_gate_views(spec, ours.gates, item.q.tokens);
    }
    const Cache* cache = std::get_if<Cache>(&item.state->memory);
    if (cache != nullptr && item.state->token_limit > 0) {
      require_token_room("state", detail::CacheData::of(*cache).tokens, item.q.tokens,
                         item.state->token_limit);
    }
    return ours;
  });
}

void run(const retain_op& op, retain_context& context, std::span<const retain_op_item> items,
         Form form, std::span<const retain_gates> gates = {}) {
  if (const Retention* retention = std::get_if<Retention>(&op.op)) {
    const auto batch =
        translate<RetentionItem, State>(context, "retention", retention->spec(), items, gates);
    return retention->run(context.context, batch, form);
  }
  require(gates.empty(), "gates are for retention only");
  require(form == Form::chunkwise, "form must be RETAIN_FORM_CHUNKWISE for attention");
  const auto& attention = std::get<Attention>(op.op);
  attention.run(context.context, translate<AttentionItem, Cache>(context, "attention",
                                                                 attention.spec(), items, gates));
}

}  // namespace
}  // namespace retain::c

using namespace retain::c;

retain_status retain_op_create_retention(const retain_spec* spec, retain_op** op) {
  return guard(__func__, [&] {
    retain_op*& made = result(op, "op");
    const retain::Retention retention(to_spec(spec, Preset::xpos_retention));
    made = new retain_op{{}, retention};
  });
}

retain_status retain_op_create_attention(const retain_spec* spec,
                                         const retain_attention_options* options, retain_op** op) {
  return guard(__func__, [&] {
    retain_op*& made = result(op, "op");
    const retain::Attention attention(to_spec(spec, Preset::xpos),
                                      to_attention_options(read(options, "options")));
    made = new retain_op{{}, attention};
  });
}

void retain_op_destroy(retain_op* op) { delete op; }

retain_status retain_op_context_memory_size(const retain_op* op,
                                            const retain_context_options* options, size_t* size) {
  return guard(__func__, [&] {
    at(size, "size") = context_size(options, [&](retain::Context& context, std::size_t) {
      std::visit([&](const auto& either) { either.reserve(context); }, handle(op, "op").op);
    });
  });
}

retain_status retain_op_run(const retain_op* op, retain_context* context, retain_state* state,
                            const retain_view* q, const retain_view* k, const retain_view* v,
                            const retain_view* out, int64_t form) {
  return guard(__func__, [&] {
    const retain_op_item item = {state, at(q, "q"), at(k, "k"), at(v, "v"), at(out, "out")};
    run(handle(op, "op"), handle(context, "context"), {&item, 1}, to_form(form, "form"));
  });
}

retain_status retain_op_run_batch(const retain_op* op, retain_context* context,
                                  const retain_op_item* items, size_t count, int64_t form) {
  return guard(__func__, [&] {
    run(handle(op, "op"), handle(context, "context"), array(items, count, "items"),
        to_form(form, "form"));
  });
}

retain_status retain_op_run_gated(const retain_op* op, retain_context* context,
                                  const retain_op_item* items, const retain_gates* gates,
                                  size_t count, int64_t form) {
  return guard(__func__, [&] {
    run(handle(op, "op"), handle(context, "context"), array(items, count, "items"),
        to_form(form, "form"), array(gates, count, "gates"));
  });
}
