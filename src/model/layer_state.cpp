#include "model/layer_state.hpp"

#include "model/stream_masks.hpp"
#include "ops/cache.hpp"

namespace retain::detail {
namespace {

std::variant<State, Cache> make_memory(const Mixer& mixer, Index undo,
                                       const std::optional<Reach>& reach) {
  if (const Attention* attention = mixer.attention()) {
    return CacheData::make(*attention, reach.value_or(Reach::of(attention->options())), undo);
  }
  return State(std::get<Retention>(mixer.op), {.undo = undo});
}

RowHistory make_history(const Mixer& mixer, Index undo) {
  const Projection& last = mixer.value;
  if (!last.convolution) return {};
  const Index width = last.convolution->first_channel + last.linear.weights.outputs;
  const Index capacity = last.convolution->taps + undo;
  return {.width = width,
          .lookback = last.convolution->taps - 1,
          .capacity = capacity,
          .floats = AlignedFloats(capacity * width)};
}

}  // namespace

LayerState::LayerState(const Layer& layer, Index undo, const std::optional<Reach>& reach)
    : memory(make_memory(layer.mixer, undo, reach)), history(make_history(layer.mixer, undo)) {}

std::uint64_t LayerState::position() const {
  return std::visit([](const auto& either) { return either.position(); }, memory);
}

std::size_t LayerState::bytes() const {
  return std::visit([](const auto& either) { return either.bytes(); }, memory) + history.bytes();
}

void LayerState::reserve(Index tokens) {
  if (Cache* cache = std::get_if<Cache>(&memory)) cache->reserve(tokens);
}

// The history only follows the position.
void LayerState::undo(Index tokens) {
  std::visit([&](auto& either) { either.undo(tokens); }, memory);
}

void LayerState::reset() {
  std::visit([](auto& either) { either.reset(); }, memory);
}

std::vector<LayerState> make_states(const Description& model, Index tokens,
                                    std::optional<Index> keep) {
  const StreamMasks masks(model, keep);
  std::vector<LayerState> states;
  states.reserve(model.layers.size());
  for (Index i = 0; i < model.info().layers; ++i) {
    states.emplace_back(model.layers[i], 0, masks.of(i)).reserve(tokens);
  }
  return states;
}

}  // namespace retain::detail
