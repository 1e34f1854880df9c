// Puts each tensor in its place. The names here are those of our own dialect.
#include "model/build.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "model/mixers/attention_mixer.hpp"
#include "model/mixers/retention_mixer.hpp"
#include "model/tables.hpp"
#include "ops/spec.hpp"

namespace retain::detail {
namespace {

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
  PassPlan plan = {.widest = std::max(model.info().width, architecture.ffn_width)};
  for (Index layer = 0; layer < model.info().layers; ++layer) {
    const Mixer& mixer = model.layers[layer].mixer;
    plan.widest =
        std::max({plan.widest, mixer.query.linear.weights.outputs, mixer.output.weights.inputs});
    const auto is_like = [&](Index other) {
      return architecture.mixer(other) == architecture.mixer(layer);
    };
    if (std::ranges::none_of(plan.unlike_layers, is_like)) plan.unlike_layers.push_back(layer);
  }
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
    const Index vocabulary = model_.info().vocabulary;
    model_.embedding = matrix("embedding", MatrixRole::embedding, vocabulary, width());
    model_.embedding_norm = norm("embedding_norm", architecture_.embedding_norm, width());
    for (Index index = 0; index < model_.info().layers; ++index) {
      model_.layers.push_back(layer(index));
    }
    model_.final_norm = norm("final_norm", architecture_.final_norm, width());
    model_.head = architecture_.ties_head ? model_.embedding
                                          : matrix("head", MatrixRole::head, vocabulary, width());
    model_.plan = plan_pass(model_);
    return std::move(model_);
  }

 private:
  Layer layer(Index index) {
    const std::string prefix = concat("layers.", index, ".");
    Norm mixer_norm = norm(prefix + "mixer_norm", architecture_.block_norm, width());
    Mixer the_mixer = mixer(prefix + "mixer.", index);
    Norm ffn_norm = norm(prefix + "ffn_norm", architecture_.block_norm, width());
    FeedForward ffn = feed_forward(prefix + "ffn.");
    return {std::move(mixer_norm), std::move(the_mixer), std::move(ffn_norm), std::move(ffn)};
  }

  Mixer mixer(const std::string& prefix, Index layer) {
    const MixerOptions& options = architecture_.mixer(layer);
    const Shape& shape = options.heads;
    const Index queries = shape.heads * shape.key_dim;
    const Index keys = *shape.kv_heads * shape.key_dim;
    const Index values = *shape.kv_heads * shape.value_dim;
    const Index mixed = shape.heads * shape.value_dim;
    Projection query = projection(prefix + "query", options, 0, queries);
    Projection key = projection(prefix + "key", options, queries, keys);
    Projection value = projection(prefix + "value", options, queries + keys, values);
    query.feature_map = key.feature_map = options.feature_map;
    Norm query_norm = norm(prefix + "query_norm", options.qk_norm, shape.key_dim);
    Norm key_norm = norm(prefix + "key_norm", options.qk_norm, shape.key_dim);
    std::optional<Linear> gate;
    if (options.has_output_gate) gate = linear(prefix + "gate", mixed, width(), false);
    Norm head_norm = norm(prefix + "head_norm", options.head_norm, shape.value_dim,
                          options.has_head_norm_weight);
    Linear output = linear(prefix + "output", width(), mixed, options.has_output_bias);
    // The operator comes last, when tensors have borne out the sizes that its tables are made for.
    const Spec the_spec = spec(prefix, options);
    auto op = make_operator(prefix, options, the_spec, layer);
    std::vector<double> log_gammas;
    if (options.divides_by_decay_sum) log_gammas = log_gammas_of(the_spec);
    return {std::move(query),    std::move(key),  std::move(value),        std::move(query_norm),
            std::move(key_norm), std::move(gate), options.gate_activation, std::move(head_norm),
            std::move(output),   std::move(op),   std::move(log_gammas)};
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
    Convolution result = {.taps = taps, .weight = stored, .first_channel = first_channel};
    for (Index i = 0; i < channels * taps; ++i) {
      result.weight[i % taps * channels + i / taps] = stored[i];
    }
    if (options.has_convolution_bias) result.bias = floats(name + ".bias", {channels});
    return result;
  }

  Spec spec(const std::string& prefix, const MixerOptions& options) {
    const Dims table = {options.heads.heads, options.heads.key_dim / 2};
    const Tensor theta = source_.take(prefix + "theta", table);
    const Tensor log_decay = source_.take(prefix + "log_decay", table);
    Spec stored = {.shape = options.heads, .layout = options.layout, .scale = options.scale};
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
                                                     Index layer) {
    if (!mixer.softmax) return make_retention_mixer(spec, layer);
    const Softmax& softmax = *mixer.softmax;
    AttentionOptions options = {softmax.mask, softmax.block};
    if (softmax.has_alibi) {
      const Tensor slopes = source_.take(prefix + "alibi_slopes", {spec.shape.heads});
      options.alibi_slopes = slopes.doubles();
      require_slopes(slopes.label, options.alibi_slopes);
      list(prefix + "alibi_slopes", table_of_slopes(options.alibi_slopes));
    }
    return make_attention_mixer(spec, options);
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

  Linear linear(const std::string& name, Index outputs, Index inputs, bool has_bias) {
    Linear result = {matrix(name, MatrixRole::layer, outputs, inputs)};
    if (has_bias) result.bias = floats(name + ".bias", {outputs});
    return result;
  }

  Norm norm(const std::string& name, NormKind kind, Index channels, bool has_weight = true) {
    Norm result = {.kind = kind, .epsilon = static_cast<float>(architecture_.norm_epsilon)};
    if (kind == NormKind::none || !has_weight) return result;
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
    const Tensor taken = source_.take(name, dims);
    std::vector<float> values = taken.floats();
    list(name, make_tensor(taken.label, dims, values));
    model_.architecture.info.parameters += std::ssize(values);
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
