// RoPE and its scalings, as Hugging Face's transformers configures and computes them.
#pragma once

#include <optional>
#include <vector>

#include "formats/json.hpp"
#include "retain/spec.hpp"

namespace retain::detail {

struct Rope {
  std::vector<Angle> theta;     ///< [channels / 2], for every head
  std::optional<double> scale;  ///< On the scores, unless it is 1/√channels.
  Index length;                 ///< The most tokens that it is meant for.
};

/// For heads of that many channels, in a model with that `max_position_embeddings`. Throws Error on
/// a value that is not valid, and on a scaling that is not one fixed table.
Rope read_rope(const Json& config, Index channels, Index positions);

}  // namespace retain::detail
