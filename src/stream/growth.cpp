#include "stream/growth.hpp"

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "io/machine_memory.hpp"
#include "ops/cache.hpp"

namespace retain::detail {
namespace {

constexpr double kMebibyte = 1 << 20;
constexpr double kDefaultBytes = 1024 * kMebibyte;
/// Loading builds a stream beside the one that it replaces, and C copies it once more.
constexpr double kMostOfMemory = 0.3;

}  // namespace

Index growth_per_token(const Description& model) {
  Index bytes = 0;
  for (const Layer& layer : model.layers) {
    const Attention* op = layer.mixer.attention();
    if (op != nullptr && op->options().mask == Mask::causal) bytes += bytes_per_token(*op);
  }
  return bytes;
}

Index default_token_limit(Index growth) {
  return static_cast<Index>(std::min(kDefaultBytes, machine_memory_bytes() / 4)) / growth;
}

void require_memory_for_caches(const StreamMasks& masks, Index tokens) {
  double bytes = 0;
  for (Index layer = 0; layer < masks.model().info().layers; ++layer) {
    const Attention* op = masks.model().layers[layer].mixer.attention();
    if (op == nullptr) continue;
    const Reach reach = *masks.of(layer);
    const Index held = op->options().mask == Mask::causal
                           ? std::min(tokens, masks.causal_length().value_or(tokens))
                           : reach.keep + reach.tokens() + reach.period();
    bytes += static_cast<double>(held) * static_cast<double>(bytes_per_token(*op));
  }
  if (bytes == 0) return;
  require(bytes <= kMostOfMemory * machine_memory_bytes(),
          "the stream's keys and values would take up to ",
          format_number(bytes / kMebibyte, 'f', 0), " MiB, over 30% of this machine's ",
          std::llround(machine_memory_bytes() / kMebibyte),
          "; use a lower token limit, window, block or keep");
}

}  // namespace retain::detail
