#include "model/plain_model.hpp"

#include <complex>

#include "import/dialects/own.hpp"
#include "model/build.hpp"
#include "support/activations.hpp"
#include "support/files.hpp"

namespace retain::test {
namespace {

using detail::Dims;
using Rows = std::vector<std::vector<double>>;

detail::Architecture architecture_with(const std::string& options) {
  nlohmann::json config = nlohmann::json::parse(R"({
    "format_version": 1, "vocab_size": 37, "hidden_size": 22, "num_hidden_layers": 2,
    "num_heads": 4, "key_dim": 6, "value_dim": 9, "intermediate_size": 41})");
  config.merge_patch(nlohmann::json::parse(options));
  return detail::read_own_config(detail::Json::parse(config.dump(), "options"));
}

/// Makes up whatever is asked for, and keeps it.
class Inventor : public detail::TensorSource {
 public:
  explicit Inventor(std::map<std::string, Tensor>& kept) : kept_(kept) {}

  Tensor take(const std::string& name, const Dims& dims) override {
    Floats values = normal(detail::element_count(dims), kept_.size());
    for (float& value : values) {
      if (name.ends_with("log_decay")) {
        value = -std::abs(value) / 8;
      } else if (name.ends_with("norm.weight") || name.ends_with(".scale")) {
        value = 1 + value / 4;
      } else {
        value /= std::sqrt(static_cast<float>(dims.back()));
      }
    }
    return kept_[name] = make_tensor(name, dims, values);
  }

 private:
  std::map<std::string, Tensor>& kept_;
};

Model invent(const detail::Architecture& architecture, std::map<std::string, Tensor>& tensors) {
  Inventor inventor(tensors);
  return make_model(build_model(architecture, inventor));
}

template <class Operation>
Rows combine(Rows a, const Rows& b, const Operation& operation) {
  for (std::size_t t = 0; t < a.size(); ++t) {
    for (std::size_t i = 0; i < a[t].size(); ++i) a[t][i] = operation(a[t][i], b[t][i]);
  }
  return a;
}

Rows activated(Activation f, const Rows& x) {
  return combine(x, x, [&](double value, double) { return plain_activation(f, value); });
}

/// From each run of `period` channels, `count` from `first` on.
Rows channels_of(const Rows& x, Index period, Index first, Index count) {
  Rows y(x.size());
  for (std::size_t t = 0; t < x.size(); ++t) {
    for (auto run = x[t].begin(); run != x[t].end(); run += period) {
      y[t].insert(y[t].end(), run + first, run + first + count);
    }
  }
  return y;
}

/// Of the last query's scores.
std::vector<double> masked_softmax(std::vector<double> scores, const detail::Softmax& options) {
  const Index m = std::ssize(scores) - 1;
  double total = 0;
  for (Index n = 0; n <= m; ++n) {
    const bool is_seen =
        options.mask == Mask::causal ||
        (options.mask == Mask::window ? n > m - options.block
                                      : n / options.block >= m / options.block - 1);
    scores[n] = is_seen ? std::exp(scores[n]) : 0;
    total += scores[n];
  }
  for (double& score : scores) score /= total;
  return scores;
}

}  // namespace

PlainModel::PlainModel(const std::string& options)
    : options_(architecture_with(options)), model_(invent(options_, tensors_)) {}

std::vector<double> PlainModel::logits(std::span<const Token> tokens) const {
  const Index width = options_.info.width;
  const Floats embedding = floats("embedding.weight");
  Rows x;
  for (const Token token : tokens) {
    x.emplace_back(embedding.begin() + token * width, embedding.begin() + (token + 1) * width);
    for (double& value : x.back()) value *= options_.embedding_scale;
  }
  x = norm("embedding_norm", options_.embedding_norm, x);

  const auto residual = [&](const std::string& part, const auto& sublayer) {
    const Rows h = options_.is_post_norm ? x : norm(part, options_.block_norm, x);
    x = combine(x, sublayer(h),
                [&](double a, double b) { return options_.residual_scale * a + b; });
    if (options_.is_post_norm) x = norm(part, options_.block_norm, x);
  };
  for (Index layer = 0; layer < options_.info.layers; ++layer) {
    const std::string prefix = "layers." + std::to_string(layer) + ".";
    residual(prefix + "mixer_norm", [&](const Rows& h) {
      Rows sum = mixer(prefix + "mixer.", options_.mixer(layer), h);
      for (std::size_t i = 0; i < options_.side_mixers.size(); ++i) {
        const std::string side = prefix + "side." + std::to_string(i) + ".";
        sum = combine(sum, mixer(side, options_.side_mixers[i], h), std::plus());
      }
      return sum;
    });
    if (options_.ffn_width == 0) continue;
    residual(prefix + "ffn_norm", [&](const Rows& h) { return feed_forward(prefix + "ffn.", h); });
  }

  x = linear(options_.ties_head ? "embedding" : "head", norm("final_norm", options_.final_norm, x));
  std::vector<double> logits;
  for (const Row& row : x) logits.insert(logits.end(), row.begin(), row.end());
  for (double& logit : logits) logit *= options_.logit_scale;
  return logits;
}

Rows PlainModel::mixer(const std::string& prefix, const detail::MixerOptions& options,
                       const Rows& h) const {
  const Shape& shape = options.heads;
  const Index both = shape.key_dim + shape.value_dim;
  const auto project = [&](const std::string& part) {
    Rows y = linear(prefix + part, h);
    if (part == "query" && options.is_gate_in_query) return channels_of(y, both, 0, shape.key_dim);
    if (options.convolution_taps == 0) return y;
    return activated(options.convolution_activation,
                     convolved(prefix + part + "_convolution", options.convolution_taps, y));
  };
  const auto features = [&](const std::string& part) {
    return norm(prefix + part + "_norm", options.qk_norm,
                activated(options.feature_map, project(part)), shape.key_dim);
  };
  Inputs inputs = {features("query"), features("key"), project("value")};
  if (options.has_decay_gate) inputs.steps = linear(prefix + "step", h);
  for (Row& row : inputs.steps) {
    for (double& step : row) {
      step = std::clamp(std::log1p(std::exp(step)), options.least_step, options.most_step);
    }
  }
  if (options.has_delta_rule)
    inputs.betas = activated(Activation::sigmoid, linear(prefix + "beta", h));

  Rows y(h.size());
  for (Index head = 0; head < shape.heads; ++head) {
    const Rows out = mixed_head(prefix, options, head, inputs);
    for (std::size_t t = 0; t < y.size(); ++t) {
      y[t].insert(y[t].end(), out[t].begin(), out[t].end());
    }
  }
  const auto gated = [&](const Rows& x) {
    if (!options.has_output_gate) return x;
    const Rows gate = options.is_gate_in_query ? channels_of(linear(prefix + "query", h), both,
                                                             shape.key_dim, shape.value_dim)
                                               : linear(prefix + "gate", h);
    return combine(x, activated(options.gate_activation, gate), std::multiplies());
  };
  const Index span = options.norm_groups > 0 ? shape.heads * shape.value_dim / options.norm_groups
                                             : shape.value_dim;
  y = norm(prefix + "head_norm", options.head_norm, options.is_gate_before_norm ? gated(y) : y,
           span);
  return linear(prefix + "output", options.is_gate_before_norm ? y : gated(y));
}

/// Every pair turns.
Rows PlainModel::mixed_head(const std::string& prefix, const detail::MixerOptions& options,
                            Index head, const Inputs& inputs) const {
  const Shape& shape = options.heads;
  const Index pairs = shape.key_dim / 2;
  const auto among = [&](Index heads) { return head / (shape.heads / heads); };
  Floats theta = floats(prefix + "theta");
  Floats log_decay = floats(prefix + "log_decay");
  theta.resize(shape.heads * pairs);
  log_decay.resize(theta.size());
  const Floats slopes = floats(prefix + "alibi_slopes");
  const Floats log_rate = floats(prefix + "log_rate");
  const Floats skip = floats(prefix + "skip");
  const double log_gamma = std::ranges::max(std::span(log_decay).subspan(head * pairs, pairs));
  const auto pair_of = [&](const Row& row, Index of_head, Index i) {
    const double* x = &row[of_head * shape.key_dim];
    return options.layout == PairLayout::half ? std::complex(x[i], x[i + pairs])
                                              : std::complex(x[2 * i], x[2 * i + 1]);
  };
  // Of a query or a key at m, against the key at n.
  const auto product = [&](const Rows& reader, Index heads, std::size_t m, std::size_t n) {
    double sum = 0;
    for (Index i = 0; i < pairs; ++i) {
      const std::complex<double> step(log_decay[head * pairs + i], theta[head * pairs + i]);
      sum += std::real(pair_of(reader[m], among(heads), i) *
                       std::conj(pair_of(inputs.k[n], among(shape.key_heads()), i)) *
                       std::exp(static_cast<double>(m - n) * step));
    }
    for (std::size_t t = n + 1; t <= m && options.has_decay_gate; ++t) {
      sum *= std::exp(-std::exp(double{log_rate[head]}) * inputs.steps[t][head]);
    }
    return sum;
  };
  const auto add = [](double factor, const Row& x, Row& y) {
    for (std::size_t j = 0; j < y.size(); ++j) y[j] += factor * x[j];
  };
  const Rows v = channels_of(inputs.v, std::ssize(inputs.v[0]),
                             among(shape.value_heads()) * shape.value_dim, shape.value_dim);
  Rows written(v.size(), Row(shape.value_dim));
  Rows out = written;
  double decay_sum = 0;
  for (std::size_t m = 0; m < v.size(); ++m) {
    const double beta = options.has_delta_rule ? inputs.betas[m][head] : 1;
    add(beta * (options.step_scales_value ? inputs.steps[m][head] : 1), v[m], written[m]);
    for (std::size_t n = 0; n < m && options.has_delta_rule; ++n) {
      add(-beta * product(inputs.k, shape.key_heads(), m, n), written[n], written[m]);
    }
    decay_sum = 1 + std::exp(log_gamma) * decay_sum;
    Row weights(m + 1);
    for (std::size_t n = 0; n <= m; ++n) {
      weights[n] = product(inputs.q, shape.query_heads(), m, n) *
                   options.scale.value_or(1 / std::sqrt(shape.key_dim));
      if (!slopes.empty()) weights[n] -= slopes[head] * static_cast<double>(m - n);
    }
    if (options.softmax) weights = masked_softmax(weights, *options.softmax);
    for (std::size_t n = 0; n <= m; ++n) {
      add(weights[n] / std::sqrt(options.divides_by_decay_sum ? decay_sum : 1), written[n], out[m]);
    }
    if (options.has_skip) add(skip[head], v[m], out[m]);
  }
  return out;
}

Rows PlainModel::feed_forward(const std::string& prefix, const Rows& h) const {
  const Activation f = options_.ffn_activation;
  const Rows up = linear(prefix + "up", h);
  const Rows y = options_.has_ffn_gate
                     ? combine(up, activated(f, linear(prefix + "gate", h)), std::multiplies())
                     : activated(f, up);
  return linear(prefix + "down", norm(prefix + "inner_norm", options_.ffn_inner_norm, y));
}

Rows PlainModel::convolved(const std::string& part, std::size_t taps, const Rows& x) const {
  const Floats weight = floats(part + ".weight");
  const Floats bias = floats(part + ".bias");
  Rows y = x;
  for (std::size_t t = 0; t < x.size(); ++t) {
    for (std::size_t i = 0; i < x[t].size(); ++i) {
      y[t][i] = bias.empty() ? 0 : bias[i];
      for (std::size_t age = 0; age < taps && age <= t; ++age) {
        y[t][i] += weight[i * taps + taps - 1 - age] * x[t - age][i];
      }
    }
  }
  return y;
}

Rows PlainModel::linear(const std::string& part, const Rows& x) const {
  const Floats weight = floats(part + ".weight");
  const Floats bias = floats(part + ".bias");
  const Floats scale = floats(part + ".scale");
  const std::size_t inputs = x[0].size();
  Rows y(x.size(), bias.empty() ? Row(weight.size() / inputs) : Row(bias.begin(), bias.end()));
  for (std::size_t t = 0; t < x.size(); ++t) {
    for (std::size_t i = 0; i < weight.size(); ++i) {
      y[t][i / inputs] += weight[i] * x[t][i % inputs] * (scale.empty() ? 1 : scale[0]);
    }
  }
  return y;
}

Rows PlainModel::norm(const std::string& part, detail::NormKind kind, Rows x, Index span) const {
  const double epsilon = kind == detail::NormKind::l2 ? 1e-6 : options_.norm_epsilon;
  const Floats weight = floats(part + ".weight");
  const Floats bias = floats(part + ".bias");
  if (kind == detail::NormKind::none) return x;
  if (span == 0) span = std::ssize(x[0]);
  for (Row& row : x) {
    for (auto run = row.begin(); run != row.end(); run += span) {
      std::ranges::copy(
          plain_norm(Row(run, run + span), {.kind = kind, .epsilon = static_cast<float>(epsilon)}),
          run);
    }
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (!weight.empty()) row[i] *= weight[i % weight.size()];
      if (!bias.empty()) row[i] += bias[i % bias.size()];
    }
  }
  return x;
}

/// Empty if the model has no such tensor.
Floats PlainModel::floats(const std::string& name) const {
  return tensors_.contains(name) ? tensors_.at(name).floats() : Floats();
}

}  // namespace retain::test
