#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "base/memory.hpp"

namespace retain::detail {

/// Memory that a thread will soon need, and fetches into its cache while it has nothing else to do.
/// It is never read, so it may be gone by then.
class alignas(kCacheLine) ReadAhead {
 public:
  using Piece = std::span<const std::byte>;
  static constexpr std::size_t kMostPieces = 8;

  /// Takes the place of the earlier pieces. If one of these was being fetched, that goes on.
  void assign(std::span<const Piece> pieces);
  /// Asks for a few more lines. False if none was left.
  bool step();

 private:
  std::array<Piece, kMostPieces> pieces_ = {};
  std::size_t count_ = 0;
  std::size_t current_ = 0;
  std::size_t fetched_ = 0;  ///< Bytes of the current piece.
};

}  // namespace retain::detail
