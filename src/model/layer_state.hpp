#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "model/description.hpp"
#include "ops/attention_plan.hpp"

namespace retain::detail {

/// All that one stream remembers in one layer.
struct LayerState {
  /// Empty. It can go back to any position within `undo` of the furthest that it has reached.
  /// For attention, `reach` takes the place of the layer's mask.
  LayerState(const Layer& layer, Index undo, const std::optional<Reach>& reach = {});

  std::uint64_t position() const;
  std::size_t bytes() const;
  /// In a causal layer, makes room for `tokens` in all. Otherwise there is nothing to do.
  void reserve(Index tokens);
  void undo(Index tokens);
  void reset();

  std::variant<State, Cache> memory;  ///< As the layer's operator needs.
  RowHistory history;  ///< q, k and v side by side. Empty if the layer has no convolution.
};

/// Those of a new stream, with room for `tokens`, that will not go back. `keep` is as in
/// StreamOptions, and must suit the model.
std::vector<LayerState> make_states(const Description& model, Index tokens = 0,
                                    std::optional<Index> keep = {});

}  // namespace retain::detail
