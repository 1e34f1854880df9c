#include "runtime/cutting.hpp"

#include <algorithm>

#include "model/mixers/attention_mixer.hpp"
#include "ops/attention/cache.hpp"
#include "runtime/stream_data.hpp"

namespace retain::detail {

Index longest_to_cut(const StreamMasks& masks) {
  Index longest = kMostCachedTokens;
  masks.model().for_each_mixer([&](const Mixer& mixer) {
    if (mixer.op->attention_options() == nullptr || mixer.value.convolution) {
      longest = 0;
    } else {
      longest = std::min(longest, masks.of(mixer.place.layer)->visible(0));
    }
  });
  return longest;
}

void copy_start(Stream& stream, const Stream& other, Index tokens, Index room) {
  StreamData& data = StreamData::of(stream);
  data.make_room(std::max(tokens, room));
  StreamMemory& source = StreamData::of(other).memory;
  data_of(data.model).for_each_mixer([&](const Mixer& mixer) {
    copy_first_tokens(cache_in(data.memory.of_operator(mixer.place)),
                      cache_in(source.of_operator(mixer.place)), tokens);
  });
  data.memory.advance(tokens);
}

}  // namespace retain::detail
