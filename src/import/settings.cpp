#include "import/settings.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/fail.hpp"
#include "base/names.hpp"
#include "ops/spec.hpp"

namespace retain::detail {
namespace {

/// The first name of each is the one that we write.
constexpr auto kActivations = std::to_array<Named<Activation>>({
    {"linear", Activation::identity},
    {"silu", Activation::silu},
    {"swish", Activation::silu},
    {"gelu", Activation::gelu},
    {"gelu_python", Activation::gelu},
    {"gelu_pytorch_tanh", Activation::gelu_tanh},
    {"gelu_new", Activation::gelu_tanh},
    {"gelu_fast", Activation::gelu_tanh},
    {"gelu_accurate", Activation::gelu_tanh},
    {"relu", Activation::relu},
    {"relu2", Activation::relu_squared},
    {"sigmoid", Activation::sigmoid},
    {"tanh", Activation::tanh},
});

/// One id, a list of them, or none.
std::vector<Token> read_tokens(const Json& value) {
  if (value.is_null()) return {};
  std::vector<Token> tokens;
  for (const Json& id : value.is_array() ? value.elements() : std::vector{value}) {
    tokens.push_back(static_cast<Token>(id.integer(-kMostWidth, kMostWidth)));
  }
  return tokens;
}

}  // namespace

bool is_on(const Json& config, const std::string& key) {
  return config[key].boolean(!config.has(key));
}

Index read_size(const Json& value, std::optional<Index> fallback) {
  return value.integer(1, kMostWidth, fallback);
}

Index read_layers(const Json& value, std::optional<Index> fallback) {
  return value.integer(1, kMostLayers, fallback);
}

double read_scale(const Json& value, std::optional<double> fallback) {
  const double number = value.number(fallback);
  if (std::abs(number) > kMostScale) value.reject("which is too large for float32");
  return number;
}

double read_epsilon(const Json& value, double fallback) {
  const double number = value.number(fallback);
  if (number < 0 || number > 1) value.reject("but must be from 0 to 1");
  return number;
}

Index per_head(Index total, std::string_view what, Index heads, const Json& key) {
  if (total % heads != 0) {
    key.reject(
        concat("but the ", what, " width ", total, " does not split into ", heads, " heads"));
  }
  return total / heads;
}

Shape resolve_heads(const Shape& shape, const Json& config) {
  try {
    return resolve(shape);
  } catch (const Error& error) {
    fail(config.file(), ": ", error.what());
  }
}

Activation read_activation(const Json& value, Activation fallback) {
  return value.is_null() ? fallback : read_name(value, kActivations);
}

std::string_view name_of(Activation activation) { return name_in(kActivations, activation); }

void assign_layers(const Json& layers, const MixerOptions& mixer, Architecture& model) {
  if (!layers.is_array()) layers.reject("but must be a list of layers");
  for (const Json& layer : layers.elements()) {
    if (!model.other_mixers.emplace(layer.integer(0, model.info.layers - 1), mixer).second) {
      layer.reject("but that layer has been named before");
    }
  }
}

void read_markers(const Json& config, ModelInfo& info) {
  if (config.has("bos_token_id")) {
    const std::vector<Token> tokens = read_tokens(config["bos_token_id"]);
    info.begin_token = tokens.empty() ? std::nullopt : std::optional(tokens.front());
  }
  if (config.has("eos_token_id")) info.end_tokens = read_tokens(config["eos_token_id"]);

  const auto is_unknown = [&](Token token) { return token < 0 || token >= info.vocabulary; };
  if (info.begin_token && is_unknown(*info.begin_token)) info.begin_token.reset();
  std::erase_if(info.end_tokens, is_unknown);
}

void read_sampling(const Json& keys, Sampling& sampling) {
  const auto take = [&](const char* key, std::optional<double>& to, double least, double most,
                        const char* range) {
    if (keys[key].is_null()) return;
    const double number = keys[key].number();
    if (number < least || number > most) keys[key].reject(concat("but must be ", range));
    to = number;
  };
  using Limits = std::numeric_limits<double>;
  take("temperature", sampling.temperature, 0, Limits::max(), "0 or more");
  take("top_p", sampling.top_p, 0, 1, "from 0 to 1");
  take("min_p", sampling.min_p, 0, 1, "from 0 to 1");
  take("repetition_penalty", sampling.repetition_penalty, 1e-6, 1e6, "from 1e-6 to 1e6");
  // A model's penalty was chosen under transformers, where it covers the whole text.
  if (sampling.repetition_penalty) sampling.repetition_window = 4096;
  // In transformers it leaves the likeliest token, as any share this small does.
  if (sampling.top_p == 0) sampling.top_p = 1e-9;
  // vLLM writes −1 for no limit.
  if (const auto top_k = keys["top_k"].optional_integer(-1, std::numeric_limits<Token>::max())) {
    sampling.top_k = std::max<Index>(*top_k, 0);
  }
}

}  // namespace retain::detail
