#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "text/word_model.hpp"

namespace retain::detail {

/// Byte-pair encoding: a word starts as its characters, or its bytes, and the neighbours of lowest
/// rank merge first.
class Bpe : public WordModel {
 public:
  struct Piece {
    Token token;
    std::string_view bytes;
  };

  /// A character that has no token, and nothing to stand in for it, is left out if `drops_unknown`.
  /// Otherwise encoding it throws Error.
  Bpe(bool is_byte_level, bool drops_unknown);

  /// Stands in for a byte of a character that has no token. At byte level no character has one.
  void add_byte(char byte, Token token);
  /// Stands in for a character whose bytes have no tokens either, or if `fuses` for a run of them.
  void set_unknown(Token token, bool fuses);
  void add_character(char32_t code, Token token) { characters_[code] = token; }
  void add_whole_word(const std::string& word, Token token);
  /// In order of rank, and after all of the above.
  void add_merge(const Piece& left, const Piece& right, Token merged);

  After encode(std::string_view part, After after, std::vector<Token>& tokens) const override;
  std::vector<std::size_t> token_starts(std::string_view part, After after) const override;
  bool can_cut(std::string_view word, std::size_t place) const override;
  std::optional<Token> whole_word(std::string_view word) const override;
  std::size_t longest_whole_word() const override { return longest_whole_word_; }

 private:
  static constexpr Token kNone = -1;

  struct Merge {
    std::uint32_t rank;
    Token token;
  };
  /// A token in a linked list.
  struct Symbol {
    Token token;
    int start;
    int previous;
    int next;
  };
  using Symbols = std::vector<Symbol>;

  Symbols split(std::string_view part, After& after) const;
  bool append_character(std::string_view character, int start, Symbols& symbols) const;
  bool has_bytes_of(std::string_view character) const;
  bool is_dropped(std::string_view character) const;
  void merge(Symbols& symbols) const;
  const Merge* find_merge(const Symbols& symbols, int left) const;
  /// A key for the two bytes or characters that meet between `left` and `right`.
  std::uint64_t joint(std::string_view left, std::string_view right) const;

  bool is_byte_level_;
  bool drops_unknown_;
  std::unordered_map<char32_t, Token> characters_;
  std::array<Token, 256> bytes_ = {};
  Token unknown_ = kNone;
  bool fuses_unknown_ = false;
  std::unordered_set<Token> stand_ins_;
  std::unordered_map<std::string, Token> whole_words_;
  std::size_t longest_whole_word_ = 0;

  std::unordered_map<std::uint64_t, Merge> merges_;
  std::uint32_t ranks_ = 0;
  std::unordered_set<std::uint64_t> joints_;
  bool merges_stand_ins_ = false;  ///< Then the joints do not tell where a cut is safe.
};

}  // namespace retain::detail
