#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "retain/types.hpp"

namespace retain::detail {

/// Byte-pair encoding: a word starts as its bytes, and the neighbours of lowest rank merge first.
class Bpe {
 public:
  struct Piece {
    Token token;
    std::string_view bytes;
  };

  /// Buffers that one word leaves for the next.
  class Scratch {
    friend class Bpe;
    struct Symbol {
      Token token;
      int previous;
      int next;
    };
    /// Rank in the high half and position in the low, so that the least is the next to merge.
    std::vector<std::uint64_t> queue_;
    std::vector<Symbol> symbols_;
  };

  Bpe() { byte_tokens_.fill(kNone); }

  void add_byte(char byte, Token token) { byte_tokens_[index(byte)] = token; }
  /// In order of rank.
  void add_merge(const Piece& left, const Piece& right, Token merged);

  /// Whether any token can hold these two bytes side by side. If not, a word may be cut there.
  bool can_join(char left, char right) const { return joints_[index(left) << 8 | index(right)]; }

  /// Appends the tokens of a word that is not empty. Throws Error if a byte has no token.
  void encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const;

 private:
  static constexpr Token kNone = -1;

  struct Merge {
    std::uint32_t rank;
    Token token;
  };

  static std::size_t index(char byte) { return static_cast<unsigned char>(byte); }
  const Merge* find_merge(const std::vector<Scratch::Symbol>& symbols, int left) const;

  std::array<Token, 256> byte_tokens_ = {};
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::uint32_t ranks_ = 0;
  std::bitset<std::size_t{256} * 256> joints_;
};

}  // namespace retain::detail
