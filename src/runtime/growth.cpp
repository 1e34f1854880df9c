#include "runtime/growth.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"

namespace retain::detail {
namespace {

constexpr double kMebibyte = 1 << 20;
constexpr double kDefaultBytes = 1024 * kMebibyte;
/// Loading builds a stream beside the one that it replaces, and C copies it once more.
constexpr double kMostOfMemory = 0.3;

/// The length at which a window has taken over in every mixer that grows, if there is one.
std::optional<Index> end_of_growth(const StreamMasks& masks) {
  std::optional<Index> length = masks.causal_length();
  masks.model().for_each_mixer([&](const Mixer& mixer) {
    if (mixer.op->grows() && !masks.of(mixer)) length.reset();
  });
  return length;
}

Index default_token_limit(const ModelData& model, Index growth) {
  return static_cast<Index>(std::min(kDefaultBytes, model.placement->memory_bytes() / 4)) / growth;
}

}  // namespace

Index growth_per_token(const ModelData& model) {
  Index bytes = 0;
  model.for_each_mixer([&](const Mixer& mixer) {
    if (mixer.op->grows()) bytes += mixer.op->bytes_per_token();
  });
  return bytes;
}

Growth plan_growth(const StreamMasks& masks, Index token_limit) {
  Growth growth;
  if (const Index bytes = growth_per_token(masks.model()); bytes > 0) {
    const Index limit = token_limit > 0 ? token_limit : default_token_limit(masks.model(), bytes);
    const std::optional<Index> length = end_of_growth(masks);
    if (!length || limit < *length) growth.token_limit = limit;
    growth.most_capacity = growth.token_limit ? limit : *length;
  }
  require_memory_for_caches(masks, growth.most_capacity);
  return growth;
}

void require_memory_for_caches(const StreamMasks& masks, Index tokens) {
  double bytes = 0;
  masks.model().for_each_mixer([&](const Mixer& mixer) {
    const std::optional<Reach> reach = masks.of(mixer);
    const Index most = reach ? reach->keep + reach->tokens() + reach->period() : tokens;
    const Index held = mixer.op->grows() ? std::min(tokens, most) : most;
    bytes += static_cast<double>(held) * static_cast<double>(mixer.op->bytes_per_token());
  });
  if (bytes == 0) return;
  const Placement& placement = *masks.model().placement;
  const double memory = placement.memory_bytes();
  require(bytes <= kMostOfMemory * memory, "the stream's keys and values would take up to ",
          format_number(bytes / kMebibyte, 'f', 0), " MiB, over 30% of this ",
          placement.backend() == Backend::cpu ? "machine's " : "GPU's ",
          std::llround(memory / kMebibyte), "; use a lower token limit, window, block or keep");
}

}  // namespace retain::detail
