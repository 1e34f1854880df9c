// RetNet (Sun et al., 2023):
//
//     x ← x + MultiScaleRetention(norm(x))
//     x ← x + FeedForward(norm(x))
//
// Any layer may have softmax attention in the place of retention.
// A norm, bias, activation or scale that a model does without is an identity, and costs nothing.
#include "model/forward.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace retain::detail {
namespace {

/// The workspace's buffers, each as large as the widest activation. A name that repeats a number
/// takes over a buffer whose content has been used up.
enum Buffer {
  kResidual,
  kNormed,
  kQuery,
  kKey,
  kValue,
  kHeads,
  kBuffers,
  kGate = kQuery,
  kUp = kKey
};

/// Streams go to the operator in groups of this many, so that their list can lie on the stack.
constexpr std::size_t kGroup = 16;

Index widest_activation(const Description& model) {
  Index widest = std::max(model.info().width, model.architecture.ffn_width);
  for (const Layer& layer : model.layers) {
    const Mixer& mixer = layer.mixer;
    widest = std::max({widest, mixer.query.linear.weights.outputs, mixer.output.weights.inputs});
  }
  return widest;
}

MutableView split_heads(const Activations& x, Index heads) {
  const Extents extents = {heads, x.count, x.width / heads};
  return {x.data, extents, Strides::tokens_first(extents)};
}

void normalize_heads(Engine& engine, const Norm& norm, Index heads, const Activations& x) {
  normalize(engine, x.per_head(heads), norm, x.per_head(heads));
}

}  // namespace

Activations ForwardPass::run(std::span<const Segment> segments, const Observer& observer) {
  segments_ = segments;
  observer_ = &observer;
  const Activations x = embed();
  for (Index i = 0; i < std::ssize(model_.layers); ++i) {
    const Layer& layer = model_.layers[i];
    add_residual(layer.mixer_norm, x, [&](const Activations& h) { add_mixer(i, h, x); });
    add_residual(layer.ffn_norm, x,
                 [&](const Activations& h) { add_feed_forward(layer.ffn, h, x); });
  }
  normalize(engine_, x, model_.final_norm, x);
  return x;
}

void ForwardPass::predict(const Activations& hidden, float* logits) {
  project(engine_, hidden, model_.head, {logits, hidden.count, model_.info().vocabulary});
}

/// x ← α·x + f(norm(x)), or with the norm last x ← norm(α·x + f(x))
template <class Sublayer>
void ForwardPass::add_residual(const Norm& norm, const Activations& x,
                               const Sublayer& add_sublayer) {
  const bool is_post_norm = model_.architecture.is_post_norm;
  const Norm none;
  const Activations h = activations(kNormed, x.count, x.width);
  normalize(engine_, x, is_post_norm ? none : norm, h);
  scale(engine_, static_cast<float>(model_.architecture.residual_scale), x);
  add_sublayer(h);
  normalize(engine_, x, is_post_norm ? norm : none, x);
}

void ForwardPass::add_mixer(Index layer, const Activations& h, const Activations& x) {
  const Mixer& mixer = model_.layers[layer].mixer;
  const Shape& shape = mixer.spec().shape;
  const Activations q = project_into(kQuery, h, mixer.query, layer);
  const Activations k = project_into(kKey, h, mixer.key, layer);
  const Activations v = project_into(kValue, h, mixer.value, layer);
  normalize_heads(engine_, mixer.query_norm, shape.heads, q);
  normalize_heads(engine_, mixer.key_norm, *shape.kv_heads, k);
  const Activations y = mix(layer, q, k, v);
  normalize_heads(engine_, mixer.head_norm, shape.heads, y);
  if (mixer.gate) {
    apply_gate(engine_, mixer.gate_activation, project_into(kGate, h, *mixer.gate), y);
  }
  add_linear(y, mixer.output, x);
}

void ForwardPass::add_feed_forward(const FeedForward& ffn, const Activations& h,
                                   const Activations& x) {
  const Activations y = project_into(kUp, h, ffn.up);
  if (ffn.gate) {
    apply_gate(engine_, ffn.activation, project_into(kGate, h, *ffn.gate), y);
  } else {
    activate(engine_, ffn.activation, y);
  }
  normalize(engine_, y, ffn.inner_norm, y);
  add_linear(y, ffn.down, x);
}

Activations ForwardPass::embed() {
  Activations x = hidden_rows(0);
  x.count = for_each_segment([&](const Segment& segment, Index first, Index) {
    std::ranges::copy(segment.vectors, x.row(first));
    for (const Token token : segment.tokens) copy_row(model_.embedding, token, x.row(first++));
  });
  scale(engine_, static_cast<float>(model_.architecture.embedding_scale), x);
  normalize(engine_, x, model_.embedding_norm, x);
  return x;
}

Activations ForwardPass::project_into(int buffer, const Activations& h, const Linear& linear) {
  const Activations y = activations(buffer, h.count, linear.weights.outputs);
  project(engine_, h, linear.weights, y);
  add_bias(engine_, linear.bias, y);
  return y;
}

Activations ForwardPass::project_into(int buffer, const Activations& h, const Projection& way,
                                      Index layer) {
  const Activations y = project_into(buffer, h, way.linear);
  if (way.convolution) {
    for_each_segment([&](const Segment& segment, Index first, Index count) {
      LayerState& state = segment.layers[layer];
      convolve(engine_, *way.convolution, state.history, state.position(), y.rows(first, count));
    });
  }
  activate(engine_, way.feature_map, y);
  return y;
}

void ForwardPass::add_linear(const Activations& y, const Linear& linear, const Activations& x) {
  add_projection(engine_, y, linear.weights, x);
  add_bias(engine_, linear.bias, x);
}

Activations ForwardPass::mix(Index layer, const Activations& q, const Activations& k,
                             const Activations& v) {
  const Mixer& mixer = model_.layers[layer].mixer;
  const Activations y = activations(kHeads, q.count, mixer.output.weights.inputs);
  if (const Attention* attention = mixer.attention()) {
    mix_in_groups<AttentionItem, Cache>(layer, q, k, v, y,
                                        [&](auto group) { attention->run(context_, group); });
  } else {
    mix_in_groups<RetentionItem, State>(layer, q, k, v, y, [&](auto group) {
      std::get<Retention>(mixer.op).run(context_, group, form_);
    });
  }

  if (mixer.log_gammas.empty()) return y;
  for_each_segment([&](const Segment& segment, Index first, Index count) {
    const std::uint64_t start = segment.layers[layer].position() - count;
    divide_by_decay_sums(engine_, mixer.log_gammas, start, y.rows(first, count));
  });
  return y;
}

template <class Item, class Memory, class Run>
void ForwardPass::mix_in_groups(Index layer, const Activations& q, const Activations& k,
                                const Activations& v, const Activations& y, const Run& run_group) {
  const Shape& shape = model_.layers[layer].mixer.spec().shape;
  std::array<Item, kGroup> group;
  std::size_t size = 0;
  for_each_segment([&](const Segment& segment, Index first, Index count) {
    const Item& item = group[size++] = {&std::get<Memory>(segment.layers[layer].memory),
                                        split_heads(q.rows(first, count), shape.heads),
                                        split_heads(k.rows(first, count), *shape.kv_heads),
                                        split_heads(v.rows(first, count), *shape.kv_heads),
                                        split_heads(y.rows(first, count), shape.heads)};
    if (*observer_) (*observer_)(layer, item.q, item.k, item.v);
    if (size == kGroup || first + count == y.count) {
      run_group(std::span(group).first(std::exchange(size, 0)));
    }
  });
}

/// Calls `visit(segment, first row, rows)` on each that is not empty. Returns all their rows.
template <class Visit>
Index ForwardPass::for_each_segment(const Visit& visit) const {
  Index first = 0;
  for (const Segment& segment : segments_) {
    const Index count =
        std::ssize(segment.tokens) + std::ssize(segment.vectors) / model_.info().width;
    if (count > 0) visit(segment, first, count);
    first += count;
  }
  return first;
}

Activations ForwardPass::hidden_rows(Index count) const {
  return activations(kResidual, count, model_.info().width);
}

Activations ForwardPass::activations(int buffer, Index count, Index width) const {
  return {workspace_ + buffer * buffer_floats_, count, width};
}

ForwardPass::ForwardPass(const Description& model, Context& context, Index most_rows, Form form)
    : model_(model),
      context_(context),
      engine_(Engine::of(context)),
      form_(form),
      buffer_floats_(round_up(most_rows * widest_activation(model), cpu::kPanel)),
      workspace_(engine_.workspace(kBuffers * buffer_floats_)) {
  reserve_products(engine_, most_rows, widest_activation(model));
  for (const Layer& layer : model.layers) {
    std::visit([&](const auto& op) { op.reserve(context); }, layer.mixer.op);
  }
}

}  // namespace retain::detail
