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
      } else if (name.ends_with("norm.weight")) {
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
    residual(prefix + "mixer_norm",
             [&](const Rows& h) { return mixer(prefix + "mixer.", options_.mixer(layer), h); });
    residual(prefix + "ffn_norm", [&](const Rows& h) { return feed_forward(prefix + "ffn.", h); });
  }

  x = linear(options_.ties_head ? "embedding" : "head", norm("final_norm", options_.final_norm, x));
  std::vector<double> logits;
  for (const Row& row : x) logits.insert(logits.end(), row.begin(), row.end());
  return logits;
}

Rows PlainModel::mixer(const std::string& prefix, const detail::MixerOptions& options,
                       const Rows& h) const {
  const auto project = [&](const std::string& part) {
    const Rows y = linear(part, h);
    return options.convolution_taps > 0
               ? convolved(part + "_convolution", options.convolution_taps, y)
               : y;
  };
  const auto features = [&](const std::string& part) {
    Rows y = activated(options.feature_map, project(part));
    const Index channels = options.heads.key_dim;
    for (Row& row : y) {
      for (auto head = row.begin(); head != row.end(); head += channels) {
        const Rows normed = norm(part + "_norm", options.qk_norm, {Row(head, head + channels)});
        std::ranges::copy(normed[0], head);
      }
    }
    return y;
  };
  const Rows q = features(prefix + "query");
  const Rows k = features(prefix + "key");
  const Rows v = project(prefix + "value");
  Rows y(h.size());
  for (Index head = 0; head < options.heads.heads; ++head) {
    const Rows out =
        norm(prefix + "head_norm", options.head_norm, mixed_head(prefix, options, head, q, k, v));
    for (std::size_t t = 0; t < y.size(); ++t) {
      y[t].insert(y[t].end(), out[t].begin(), out[t].end());
    }
  }
  if (options.has_output_gate) {
    y = combine(y, activated(options.gate_activation, linear(prefix + "gate", h)),
                std::multiplies());
  }
  return linear(prefix + "output", y);
}

/// Every pair turns.
Rows PlainModel::mixed_head(const std::string& prefix, const detail::MixerOptions& options,
                            Index head, const Rows& q, const Rows& k, const Rows& v) const {
  const Shape& shape = options.heads;
  const Index pairs = shape.key_dim / 2;
  const Index kv_head = head / (shape.heads / *shape.kv_heads);
  const Floats theta = floats(prefix + "theta");
  const Floats log_decay = floats(prefix + "log_decay");
  const Floats slopes = floats(prefix + "alibi_slopes");
  const double log_gamma = std::ranges::max(std::span(log_decay).subspan(head * pairs, pairs));
  const auto pair_of = [&](const Row& row, Index of_head, Index i) {
    const double* x = &row[of_head * shape.key_dim];
    return options.layout == PairLayout::half ? std::complex(x[i], x[i + pairs])
                                              : std::complex(x[2 * i], x[2 * i + 1]);
  };
  Rows out(q.size(), Row(shape.value_dim));
  double decay_sum = 0;
  for (std::size_t m = 0; m < q.size(); ++m) {
    decay_sum = 1 + std::exp(log_gamma) * decay_sum;
    Row weights(m + 1);
    for (std::size_t n = 0; n <= m; ++n) {
      double& score = weights[n];
      for (Index i = 0; i < pairs; ++i) {
        const std::complex<double> step(log_decay[head * pairs + i], theta[head * pairs + i]);
        score += std::real(pair_of(q[m], head, i) * std::conj(pair_of(k[n], kv_head, i)) *
                           std::exp(static_cast<double>(m - n) * step));
      }
      score *= options.scale.value_or(1 / std::sqrt(shape.key_dim));
      if (!slopes.empty()) score -= slopes[head] * static_cast<double>(m - n);
    }
    if (options.softmax) weights = masked_softmax(weights, *options.softmax);
    for (std::size_t n = 0; n <= m; ++n) {
      if (options.divides_by_decay_sum) weights[n] /= std::sqrt(decay_sum);
      for (Index j = 0; j < shape.value_dim; ++j) {
        out[m][j] += weights[n] * v[n][kv_head * shape.value_dim + j];
      }
    }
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
  return activated(Activation::silu, y);
}

Rows PlainModel::linear(const std::string& part, const Rows& x) const {
  const Floats weight = floats(part + ".weight");
  const Floats bias = floats(part + ".bias");
  const std::size_t inputs = x[0].size();
  Rows y(x.size(), bias.empty() ? Row(weight.size() / inputs) : Row(bias.begin(), bias.end()));
  for (std::size_t t = 0; t < x.size(); ++t) {
    for (std::size_t i = 0; i < weight.size(); ++i) {
      y[t][i / inputs] += weight[i] * x[t][i % inputs];
    }
  }
  return y;
}

Rows PlainModel::norm(const std::string& part, detail::NormKind kind, Rows x) const {
  detail::Norm norm = {.kind = kind, .epsilon = static_cast<float>(options_.norm_epsilon)};
  norm.weight = floats(part + ".weight");
  norm.bias = floats(part + ".bias");
  for (Row& row : x) row = plain_norm(row, norm);
  return x;
}

/// Empty if the model has no such tensor.
Floats PlainModel::floats(const std::string& name) const {
  return tensors_.contains(name) ? tensors_.at(name).floats() : Floats();
}

}  // namespace retain::test
