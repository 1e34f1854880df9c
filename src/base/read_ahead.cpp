#include "base/read_ahead.hpp"

#include <algorithm>

namespace retain::detail {

void ReadAhead::assign(std::span<const Piece> pieces) {
  const auto resumed = std::ranges::find(pieces, pieces_[current_].data(), &Piece::data);
  if (resumed == pieces.end()) fetched_ = 0;
  current_ = resumed == pieces.end() ? 0 : resumed - pieces.begin();
  count_ = pieces.size();
  std::ranges::copy(pieces, pieces_.begin());
}

bool ReadAhead::step() {
  // More would keep the thread from noticing new work.
  constexpr std::size_t kStepBytes = 8 * kCacheLine;
  while (fetched_ >= pieces_[current_].size() && current_ + 1 < count_) {
    ++current_;
    fetched_ = 0;
  }
  const Piece piece = pieces_[current_];
  if (count_ == 0 || fetched_ >= piece.size()) return false;
  const std::size_t end = std::min(fetched_ + kStepBytes, piece.size());
  for (; fetched_ < end; fetched_ += kCacheLine) __builtin_prefetch(&piece[fetched_], 0, 2);
  return true;
}

}  // namespace retain::detail
