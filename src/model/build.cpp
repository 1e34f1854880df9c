// Puts each tensor in its place. The names here are those of our own dialect.
#include "model/build.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/fail.hpp"
#include "model/mixers/attention_mixer.hpp"
#include "model/mixers/retention_mixer.hpp"
#include "model/tables.hpp"
#include "ops/spec.hpp"

namespace retain::detail {
namespace {

/// As FLA and transformers have it, whatever the model's own ε.
constexpr float kL2Epsilon = 1e-6F;

/// Each head's γ is its slowest decay.
std::vector<double> log_gammas_of(const Spec& spec) {
  const Index pairs = spec.shape.key_dim / 2;
  std::vector<double> log_gammas(spec.shape.heads);
  for (Index head = 0; head < spec.shape.heads; ++head) {
    log_gammas[head] = std::ranges::max(std::span(spec.log_decay).subspan(head * pairs, pairs));
  }
  return log_gammas;
}

PassPlan plan_pass(const ModelData& model) {
  const Architecture& architecture = model.architecture;
  PassPlan plan = {
      .widest = std::max({model.info().width, architecture.ffn_width, model.info().input_dim})};
  model.for_each_mixer([&](const Mixer& mixer) {
    plan.widest =
        std::max({plan.widest, mixer.query.linear.weights.outputs, mixer.output.weights.inputs});
    if (mixer.decay || mixer.beta || mixer.is_gate_in_query) plan.has_gated_buffers = true;
  });
  for (Index layer = 0; layer < model.info().layers; ++layer) {
    const auto is_like = [&](Index other) {
      return architecture.mixer(other) == architecture.mixer(layer);
    };
    if (std::ranges::none_of(plan.unlike_layers, is_like)) plan.unlike_layers.push_back(layer);
  }
  for (const NamedMatrix& matrix : model.matrices) {
    if (matrix.role != MatrixRole::embedding) plan.products.push_back(weights_of(matrix.tensor));
  }
  if (architecture.ties_head) plan.products.push_back(model.head.weights);
  return plan;
}

// Parts are made as named locals, since g++ 12 destroys a nested aggregate twice if a later
// initializer throws.
class Builder {
 public:
  Builder(const Architecture& architecture, TensorSource& source)
      : source_(source), model_{.architecture = architecture} {
    model_.architecture.heads = resolve(architecture.heads);
    model_.architecture.info.parameters = 0;
  }

  ModelData build() && {
    if (model_.takes_frames()) {
      add_input_layer();
    } else {
      model_.embedding =
          matrix("embedding", MatrixRole::embedding, model_.info().vocabulary, width());
    }
    model_.embedding_norm = norm("embedding_norm", architecture_.embedding_norm, width());
    for (Index index = 0; index < model_.info().layers; ++index) {
      model_.layers.push_back(layer(index));
    }
    model_.final_norm = norm("final_norm", architecture_.final_norm, width());
    model_.head = head();
    model_.plan = plan_pass(model_);
    return std::move(model_);
  }

 private:
  void add_input_layer() {
    ModelInfo& info = model_.architecture.info;
    info.input_mean = constants("input.mean", {info.input_dim});
    require_each(info.input_mean, "finite", [](float x) { return std::isfinite(x); });
    info.input_spread = constants("input.spread", {info.input_dim});
    // The kernels' mode would take a subnormal for 0.
    require_each(info.input_spread, "positive and finite; give 1 for a feature that never changes",
                 [](float x) { return std::isnormal(x) && x > 0; });
    model_.input = outer_layer("input", width(), info.input_dim);
  }

  /// `values` are those of the tensor that was taken last.
  void require_each(const std::vector<float>& values, const char* rule,
                    bool (*holds)(float)) const {
    for (std::size_t i = 0; i < values.size(); ++i) {
      require(holds(values[i]), model_.tensors.back().tensor.label, " is ", values[i],
              " for feature ", i, ", but must be ", rule);
    }
  }

  Linear head() {
    if (model_.takes_frames()) return outer_layer("output", model_.info().output_dim, width());
    const Weights weights = architecture_.ties_head ? model_.embedding
                                                    : matrix("head", MatrixRole::head,
                                                             model_.info().vocabulary, width());
    return {weights, {}, static_cast<float>(architecture_.logit_scale)};
  }

  Linear outer_layer(const std::string& name, Index outputs, Index inputs) {
    Linear result = {matrix(name, MatrixRole::frames, outputs, inputs)};
    result.bias = floats(name + ".bias", {outputs});
    return result;
  }

  Layer layer(Index index) {
    const std::string prefix = concat("layers.", index, ".");
    Norm mixer_norm = norm(prefix + "mixer_norm", architecture_.block_norm, width());
    std::vector<Mixer> mixers;
    mixers.push_back(mixer(prefix + "mixer.", architecture_.mixer(index), {index}));
    for (const MixerOptions& options : architecture_.side_mixers) {
      const MixerPlace place = {index, std::ssize(mixers)};
      mixers.push_back(mixer(place.prefix(), options, place));
    }
    Norm ffn_norm;
    std::optional<FeedForward> ffn;
    if (architecture_.ffn_width > 0) {
      ffn_norm = norm(prefix + "ffn_norm", architecture_.block_norm, width());
      ffn = feed_forward(prefix + "ffn.");
    }
    return {std::move(mixer_norm), std::move(mixers), std::move(ffn_norm), std::move(ffn)};
  }

  Mixer mixer(const std::string& prefix, const MixerOptions& options, MixerPlace place) {
    Mixer result;
    result.place = place;
    add_inputs(prefix, options, result);
    add_outputs(prefix, options, result);
    // The operator comes last, when tensors have borne out the sizes that its tables are made for.
    const Spec the_spec = spec(prefix, options);
    result.op = make_operator(prefix, options, the_spec, result);
    if (options.divides_by_decay_sum) result.log_gammas = log_gammas_of(the_spec);
    return result;
  }

  void add_inputs(const std::string& prefix, const MixerOptions& options, Mixer& mixer) {
    const Shape& shape = options.heads;
    const Index gates = options.is_gate_in_query ? shape.heads * shape.value_dim : 0;
    const Index queries = shape.query_heads() * shape.key_dim;
    const Index keys = shape.key_heads() * shape.key_dim;
    const Index values = shape.value_heads() * shape.value_dim;
    mixer.query = projection(prefix + "query", options, 0, queries + gates);
    mixer.key = projection(prefix + "key", options, queries, keys);
    mixer.value = projection(prefix + "value", options, queries + keys, values);
    mixer.query.feature_map = mixer.key.feature_map = options.feature_map;
    mixer.query_norm = norm(prefix + "query_norm", options.qk_norm, shape.key_dim);
    mixer.query_norm.parts = shape.query_heads();
    mixer.key_norm = norm(prefix + "key_norm", options.qk_norm, shape.key_dim);
    mixer.key_norm.parts = shape.key_heads();
    if (options.has_decay_gate) mixer.decay = decay_gate(prefix, options);
    if (options.has_delta_rule) {
      mixer.beta = linear(prefix + "beta", shape.heads, width(), false, MatrixRole::gate);
    }
  }

  void add_outputs(const std::string& prefix, const MixerOptions& options, Mixer& mixer) {
    const Shape& shape = options.heads;
    const Index mixed = shape.heads * shape.value_dim;
    if (options.has_output_gate && !options.is_gate_in_query) {
      mixer.gate = linear(prefix + "gate", mixed, width(), options.has_gate_bias);
    }
    mixer.is_gate_in_query = options.is_gate_in_query;
    mixer.is_gate_before_norm = options.is_gate_before_norm;
    mixer.gate_activation = options.gate_activation;
    const bool has_groups = options.norm_groups > 0;
    mixer.head_norm = norm(prefix + "head_norm", options.head_norm,
                           has_groups ? mixed : shape.value_dim, options.has_head_norm_weight);
    mixer.head_norm.parts = has_groups ? options.norm_groups : shape.heads;
    mixer.output = linear(prefix + "output", width(), mixed, options.has_output_bias);
    if (!options.has_skip) return;
    for (const float factor : floats(prefix + "skip", {shape.heads})) {
      mixer.skip.insert(mixer.skip.end(), shape.value_dim, factor);
    }
  }

  DecayGate decay_gate(const std::string& prefix, const MixerOptions& options) {
    const Index heads = options.heads.heads;
    Linear step = linear(prefix + "step", heads, width(), true, MatrixRole::gate);
    StepRule rule = {.least_step = static_cast<float>(options.least_step),
                     .most_step = static_cast<float>(options.most_step)};
    for (const float log_rate : floats(prefix + "log_rate", {heads})) {
      require(!std::isnan(log_rate), model_.tensors.back().tensor.label, " holds NaN");
      const double rate = std::exp(static_cast<double>(log_rate));
      rule.rates.push_back(
          static_cast<float>(std::min<double>(rate, std::numeric_limits<float>::max())));
    }
    return {std::move(step), std::move(rule), options.step_scales_value};
  }

  Projection projection(const std::string& name, const MixerOptions& options, Index first_channel,
                        Index channels) {
    Linear the_linear = linear(name, channels, width(), options.has_qkv_bias);
    Projection way = {std::move(the_linear), std::nullopt, Activation::identity};
    if (options.convolution_taps > 0) {
      way.convolution = convolution(name + "_convolution", options, first_channel, channels);
    }
    return way;
  }

  Convolution convolution(const std::string& name, const MixerOptions& options, Index first_channel,
                          Index channels) {
    const Index taps = options.convolution_taps;
    const std::vector<float> stored = floats(name + ".weight", {channels, 1, taps});
    Convolution result = {.taps = taps,
                          .weight = stored,
                          .first_channel = first_channel,
                          .activation = options.convolution_activation};
    for (Index i = 0; i < channels * taps; ++i) {
      result.weight[i % taps * channels + i / taps] = stored[i];
    }
    if (options.has_convolution_bias) result.bias = floats(name + ".bias", {channels});
    return result;
  }

  Spec spec(const std::string& prefix, const MixerOptions& options) {
    Spec stored = {.shape = options.heads,
                   .layout = options.layout,
                   .scale = options.scale,
                   .gate = options.has_decay_gate ? Gate::head : Gate::none,
                   .delta_rule = options.has_delta_rule};
    const Dims table = {options.heads.heads, options.heads.key_dim / 2};
    if (!options.has_tables) {
      stored.theta.resize(element_count(table));
      stored.log_decay.resize(stored.theta.size());
      return resolve(stored);
    }
    const Tensor theta = source_.take(prefix + "theta", table);
    const Tensor log_decay = source_.take(prefix + "log_decay", table);
    stored.theta = theta.angles();
    stored.log_decay = log_decay.doubles();
    require_log_decays(log_decay.label, stored.log_decay);
    Spec resolved = resolve(stored);
    const Tables tables(resolved);
    list(prefix + "theta", tables.theta);
    list(prefix + "log_decay", tables.log_decay);
    return resolved;
  }

  std::shared_ptr<const MixerOperator> make_operator(const std::string& prefix,
                                                     const MixerOptions& mixer, const Spec& spec,
                                                     const Mixer& parts) {
    if (!mixer.softmax) return make_retention_mixer(spec, parts.place.layer);
    const Softmax& softmax = *mixer.softmax;
    AttentionOptions options = {softmax.mask, softmax.block};
    if (softmax.has_alibi) {
      const Tensor slopes = source_.take(prefix + "alibi_slopes", {spec.shape.heads});
      options.alibi_slopes = slopes.doubles();
      require_slopes(slopes.label, options.alibi_slopes);
      list(prefix + "alibi_slopes", table_of_slopes(options.alibi_slopes));
    }
    return make_attention_mixer(spec, options, parts.key.linear.weights);
  }

  FeedForward feed_forward(const std::string& prefix) {
    const Index inner = architecture_.ffn_width;
    std::optional<Linear> gate;
    if (architecture_.has_ffn_gate)
      gate = linear(prefix + "gate", inner, width(), architecture_.has_ffn_bias);
    Linear up = linear(prefix + "up", inner, width(), architecture_.has_ffn_bias);
    Norm inner_norm = norm(prefix + "inner_norm", architecture_.ffn_inner_norm, inner);
    Linear down = linear(prefix + "down", width(), inner, architecture_.has_ffn_bias);
    return {std::move(gate), std::move(up), architecture_.ffn_activation, std::move(inner_norm),
            std::move(down)};
  }

  Linear linear(const std::string& name, Index outputs, Index inputs, bool has_bias,
                MatrixRole role = MatrixRole::layer) {
    Linear result = {matrix(name, role, outputs, inputs)};
    if (has_bias) result.bias = floats(name + ".bias", {outputs});
    if (architecture_.has_matrix_scales) result.scale = constants(name + ".scale", {1}).front();
    return result;
  }

  Norm norm(const std::string& name, NormKind kind, Index channels, bool has_weight = true) {
    Norm result = {.kind = kind, .epsilon = static_cast<float>(architecture_.norm_epsilon)};
    if (kind == NormKind::l2) result.epsilon = kL2Epsilon;
    if (kind == NormKind::none || kind == NormKind::l2 || !has_weight) return result;
    result.weight = floats(name + ".weight", {channels});
    if (kind == NormKind::layer) result.bias = floats(name + ".bias", {channels});
    return result;
  }

  Weights matrix(const std::string& part, MatrixRole role, Index outputs, Index inputs) {
    const std::string name = part + ".weight";
    const Tensor taken = source_.take_matrix(name, role, outputs, inputs);
    model_.matrices.push_back({name, role, taken});
    model_.architecture.info.parameters += outputs * inputs;
    return weights_of(taken);
  }

  std::vector<float> floats(const std::string& name, const Dims& dims) {
    std::vector<float> values = constants(name, dims);
    model_.architecture.info.parameters += std::ssize(values);
    return values;
  }

  /// These are not counted as parameters.
  std::vector<float> constants(const std::string& name, const Dims& dims) {
    const Tensor taken = source_.take(name, dims);
    std::vector<float> values = taken.floats();
    list(name, make_tensor(taken.label, dims, values));
    return values;
  }

  void list(const std::string& name, Tensor tensor) {
    model_.tensors.push_back({name, std::move(tensor)});
  }

  Index width() const { return model_.info().width; }

  TensorSource& source_;
  ModelData model_;
  const Architecture& architecture_ = model_.architecture;
};

}  // namespace

ModelData build_model(const Architecture& architecture, TensorSource& source) {
  return Builder(architecture, source).build();
}

}  // namespace retain::detail
