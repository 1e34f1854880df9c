#include "runtime/cutting.hpp"

#include <algorithm>

#include "runtime/stream_data.hpp"

namespace retain::detail {

Index longest_to_cut(const StreamMasks& masks) {
  Index longest = kMostCachedTokens;
  masks.model().for_each_mixer([&](const Mixer& mixer) {
    const std::optional<Reach> reach = masks.of(mixer);
    longest = std::min(longest, reach && !mixer.value.convolution ? reach->visible(0) : 0);
  });
  return longest;
}

void copy_start(Stream& stream, const Stream& other, Index tokens, Index room) {
  StreamData& data = StreamData::of(stream);
  data.make_room(std::max(tokens, room));
  data.memory.copy_start(StreamData::of(other).memory, tokens);
}

}  // namespace retain::detail
