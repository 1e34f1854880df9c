// The kinds of value that recur in a configuration. Each reader throws Error, naming the key.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/json.hpp"
#include "model/architecture.hpp"

namespace retain::detail {

constexpr Index kMostTrainedLength = Index{1} << 40;

/// A switch that is on unless it is given. Python takes a null for false.
bool is_on(const Json& config, const std::string& key);

Index read_size(const Json& value, std::optional<Index> fallback = {});
Index read_layers(const Json& value, std::optional<Index> fallback = {});
double read_epsilon(const Json& value, double fallback = 1e-6);
/// A factor of any sign that float32 can hold.
double read_scale(const Json& value, std::optional<double> fallback = {});

/// `total` / `heads`. If that is not whole, rejects `key`, which gave the number of heads.
Index per_head(Index total, std::string_view what, Index heads, const Json& key);
/// `shape` with its defaults filled in. If it is not valid, the message names the file.
Shape resolve_heads(const Shape& shape, const Json& config);

/// The value that a string names.
template <class Names>
auto read_name(const Json& value, const Names& names) {
  const std::string given = value.string();
  for (const auto& [name, named] : names) {
    if (name == given) return named;
  }
  value.reject("which is not supported");
}

/// By the names of Hugging Face's transformers.
Activation read_activation(const Json& value, Activation fallback);
std::string_view name_of(Activation activation);

/// Gives `mixer` to each of a list of layers, none of which may have been given one before.
void assign_layers(const Json& layers, const MixerOptions& mixer, Architecture& model);

/// Takes `bos_token_id` and `eos_token_id` where `config` has them. An id that the vocabulary lacks
/// is a default that nobody changed, and counts as none.
void read_markers(const Json& config, ModelInfo& info);

/// Takes `temperature`, `top_k`, `top_p`, `min_p` and `repetition_penalty` where `keys` has them.
void read_sampling(const Json& keys, Sampling& sampling);

}  // namespace retain::detail
