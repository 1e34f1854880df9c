// Text passes through a chain of stages on its way to becoming tokens.
//
// A stretch is the text between two added tokens. Each stage has a method feed(text, is_last, …),
// which takes the next part of a stretch, passes on what later parts cannot change, and holds the
// rest. A part may be empty, and never ends within a character. Stages are cheap to make, and a
// copy of one can take its place.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <string_view>

namespace retain::detail {

using NextStage = std::function<void(std::string_view text, bool is_last)>;

/// The bytes from `begin` up to, and not with, `end`.
struct ByteRange {
  std::size_t begin;
  std::size_t end;
};

/// Those of `ranges`, which are in order and apart, that reach into `range`.
inline std::span<const ByteRange> overlapping(std::span<const ByteRange> ranges, ByteRange range) {
  const auto first = std::partition_point(ranges.begin(), ranges.end(),
                                          [&](ByteRange one) { return one.end <= range.begin; });
  const auto last = std::partition_point(first, ranges.end(),
                                         [&](ByteRange one) { return one.begin < range.end; });
  return ranges.subspan(first - ranges.begin(), last - first);
}

}  // namespace retain::detail
