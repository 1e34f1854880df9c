#include "model/layer_state.hpp"

namespace retain::detail {

RowHistory make_history(const Layer& layer, Index undo) {
  const Projection& last = layer.mixer.value;
  if (!last.convolution) return {};
  const Index width = last.convolution->first_channel + last.linear.weights.outputs;
  const Index capacity = last.convolution->taps + undo;
  return {.width = width,
          .lookback = last.convolution->taps - 1,
          .capacity = capacity,
          .floats = AlignedFloats(capacity * width)};
}

std::vector<LayerState> make_states(const Description& model) {
  std::vector<LayerState> states;
  states.reserve(model.layers.size());
  for (const Layer& layer : model.layers) {
    states.push_back({State(layer.mixer.retention), make_history(layer, 0)});
  }
  return states;
}

}  // namespace retain::detail
