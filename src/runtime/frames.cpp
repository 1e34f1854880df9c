#include "runtime/frames.hpp"

#include <cmath>
#include <cstdio>
#include <functional>

#include "base/fail.hpp"
#include "base/float_mode.hpp"

namespace retain::detail {
namespace {

/// How many spreads from its mean a number may lie. A norm squares it. Without a norm before it, a
/// gated mixer raises it to the fourth power.
float most_spreads(const Architecture& model) {
  const bool is_normed = model.embedding_norm != NormKind::none ||
                         (model.block_norm != NormKind::none && !model.is_post_norm);
  return is_normed ? 1e15F : 1e6F;
}

FrameFault fault_at(std::span<const float> frames, std::size_t width, std::size_t index) {
  const float number = frames[index];
  const char* what = "a number so far from the model's mean that it could overflow the state";
  if (!std::isfinite(number)) what = std::isnan(number) ? "NaN" : "infinity";
  FrameFault text = {};
  const unsigned long feature = index % width;
  const unsigned long frame = index / width;
  if (frames.size() == width) {
    std::snprintf(text.data(), text.size(), "feature %lu of the frame is %s", feature, what);
  } else {
    std::snprintf(text.data(), text.size(), "feature %lu of frame %lu is %s", feature, frame, what);
  }
  return text;
}

bool overlap(std::span<const float> a, std::span<const float> b) {
  const std::less<> before;
  return !a.empty() && !b.empty() && before(a.data(), b.data() + b.size()) &&
         before(b.data(), a.data() + a.size());
}

}  // namespace

std::optional<FrameFault> find_fault(const ModelData& model, std::span<const float> frames) {
  const ModelInfo& info = model.info();
  const std::size_t width = info.input_mean.size();
  require(frames.size() % width == 0, "frames holds ", frames.size(),
          " numbers, but must be [count, ", width, "]");
  const float most = most_spreads(model.architecture);
  const KernelFloatMode mode;
  for (std::size_t first = 0; first < frames.size(); first += width) {
    for (std::size_t i = 0; i < width; ++i) {
      const float number = frames[first + i];
      if (std::abs(number - info.input_mean[i]) / info.input_spread[i] <= most) continue;
      return fault_at(frames, width, first + i);
    }
  }
  return std::nullopt;
}

void require_apart(const ModelData& model, std::span<const StreamItem> batch,
                   const StreamOutputs& outputs) {
  // A pass reads all its frames before it writes, so narrower outputs stay behind the frames.
  const bool may_replace = batch.size() == 1 && model.output_width() <= model.input_width();
  for (const StreamItem& item : batch) {
    const bool replaces = may_replace && item.vectors.data() == outputs.logits.data();
    require((replaces || !overlap(item.vectors, outputs.logits)) &&
                !overlap(item.vectors, outputs.hidden),
            "the outputs overlap the frames");
  }
}

}  // namespace retain::detail
