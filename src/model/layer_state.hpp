#pragma once

#include <vector>

#include "model/description.hpp"

namespace retain::detail {

/// All that one stream remembers in one layer. Its position is that of `retention`.
struct LayerState {
  State retention;
  RowHistory history;  ///< q, k and v side by side. Empty if the layer has no convolution.
};

/// With it a stream can go back to any position within `undo` of the furthest that it has reached.
RowHistory make_history(const Layer& layer, Index undo);

/// Those of a new stream that will not go back.
std::vector<LayerState> make_states(const Description& model);

}  // namespace retain::detail
