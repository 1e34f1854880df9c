// RoPE and its scalings, as Hugging Face's transformers configures and computes them.
#pragma once

#include <optional>
#include <vector>

#include "formats/json.hpp"
#include "model/tables.hpp"

namespace retain::detail {

struct Rope {
  std::vector<Angle> theta;  ///< One for each pair that turns, in every head
  double gain;               ///< On those pairs of q, and of k
  Index length;              ///< The most tokens that it is meant for.

  /// For heads of this shape, whose other pairs stand still.
  Tables tables(const Shape& shape) const;
  /// On the scores of heads that turn whole, unless it is 1/√channels.
  std::optional<double> scale() const;
};

/// For heads of that many channels, in a model with that `max_position_embeddings`. A model that
/// honours `partial_rotary_factor` gives its default. Throws Error on a value that is not valid,
/// and on a scaling that is not one fixed table.
Rope read_rope(const Json& config, Index channels, Index positions,
               std::optional<double> usual_share = {});

}  // namespace retain::detail
