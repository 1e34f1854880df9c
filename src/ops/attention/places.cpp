#include "ops/attention/places.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "base/fail.hpp"
#include "cpu/attention/attention.hpp"

namespace retain::detail {

TilePlaces::~TilePlaces() {
  while (newest_ != nullptr) free_block(std::exchange(newest_, newest_->earlier));
}

void TilePlaces::grow(Index tiles) {
  if (tiles <= tiles_) return;
  constexpr Index kMostBytes = std::numeric_limits<std::ptrdiff_t>::max();
  require(tiles < kMostBytes / heads_ / (place_bytes_ + Index{kCacheLine}), "a cache of ",
          tiles * cpu::kTile, " tokens is more than any memory holds");
  const Index front = round_up(sizeof(Block) + tiles * heads_ * sizeof(char*), kCacheLine);
  auto* place =
      static_cast<char*>(allocate_block(front + (tiles - tiles_) * heads_ * place_bytes_));
  newest_ = new (place) Block{newest_};
  auto* table = reinterpret_cast<char**>(newest_ + 1);
  std::copy_n(places_, tiles_ * heads_, table);
  place += front;
  for (Index head = 0; head < heads_; ++head) {
    for (Index tile = tiles_; tile < tiles; ++tile, place += place_bytes_) {
      table[tile * heads_ + head] = place;
    }
  }
  places_ = table;
  tiles_ = tiles;
}

void TilePlaces::clear() {
  for (Index i = 0; i < tiles_ * heads_; ++i) std::memset(places_[i], 0, place_bytes_);
}

void TilePlaces::copy(const TilePlaces& other, Index tiles) {
  for (Index i = 0; i < tiles * heads_; ++i)
    std::memcpy(places_[i], other.places_[i], place_bytes_);
}

}  // namespace retain::detail
