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

bool is_causal(const MixerOperator& op) {
  return op.attention_options() != nullptr && op.attention_options()->mask == Mask::causal;
}

Index default_token_limit(const ModelData& model, Index growth) {
  return static_cast<Index>(std::min(kDefaultBytes, model.placement->memory_bytes() / 4)) / growth;
}

}  // namespace

Index growth_per_token(const ModelData& model) {
  Index bytes = 0;
  for (const Layer& layer : model.layers) {
    if (is_causal(layer.first_operator())) bytes += layer.first_operator().bytes_per_token();
  }
  return bytes;
}

Growth plan_growth(const StreamMasks& masks, Index token_limit) {
  Growth growth;
  if (const Index bytes = growth_per_token(masks.model()); bytes > 0) {
    const Index limit = token_limit > 0 ? token_limit : default_token_limit(masks.model(), bytes);
    const std::optional<Index> length = masks.causal_length();
    if (!length || limit < *length) growth.token_limit = limit;
    growth.most_capacity = growth.token_limit ? limit : *length;
  }
  require_memory_for_caches(masks, growth.most_capacity);
  return growth;
}

void require_memory_for_caches(const StreamMasks& masks, Index tokens) {
  double bytes = 0;
  for (Index layer = 0; layer < masks.model().info().layers; ++layer) {
    const std::optional<Reach> reach = masks.of(layer);
    if (!reach) continue;
    const MixerOperator& op = masks.model().layers[layer].first_operator();
    const Index held = is_causal(op) ? std::min(tokens, masks.causal_length().value_or(tokens))
                                     : reach->keep + reach->tokens() + reach->period();
    bytes += static_cast<double>(held) * static_cast<double>(op.bytes_per_token());
  }
  if (bytes == 0) return;
  const Placement& placement = *masks.model().placement;
  const double memory = placement.memory_bytes();
  require(bytes <= kMostOfMemory * memory, "the stream's keys and values would take up to ",
          format_number(bytes / kMebibyte, 'f', 0), " MiB, over 30% of this ",
          placement.backend() == Backend::cpu ? "machine's " : "GPU's ",
          std::llround(memory / kMebibyte), "; use a lower token limit, window, block or keep");
}

}  // namespace retain::detail
