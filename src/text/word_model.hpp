#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "retain/types.hpp"

namespace retain::detail {

/// Turns a word into tokens. Where nothing cuts the text into words first, a word may be endless,
/// so it is taken in parts.
class WordModel {
 public:
  /// What stands before a part.
  enum class After { nothing, word, part, unknown_character };

  virtual ~WordModel() = default;

  /// Appends the tokens of a part that is not empty, and returns what the next part comes after.
  virtual After encode(std::string_view part, After after, std::vector<Token>& tokens) const = 0;
  /// Where the part's tokens begin, in bytes and in order.
  virtual std::vector<std::size_t> token_starts(std::string_view part, After after) const = 0;
  /// Whether no token can span `place`, which is between two characters of `word`.
  virtual bool can_cut(std::string_view word, std::size_t place) const = 0;
  /// False if even such a cut can tip a tie. Cuts then fall at fixed places, and seldom.
  virtual bool cuts_freely() const { return true; }
  /// The token that a word gets as a whole, in place of those of encode().
  virtual std::optional<Token> whole_word(std::string_view /*word*/) const { return {}; }
  virtual std::size_t longest_whole_word() const { return 0; }

  class Stage {
   public:
    Stage(const WordModel& model, bool is_at_start)
        : model_(&model), after_(is_at_start ? After::nothing : After::part) {}

    void feed(std::string_view text, bool is_last, std::vector<Token>& tokens);
    std::size_t held_bytes() const { return held_.size(); }

   private:
    std::size_t last_cut(std::string_view word, std::size_t most) const;
    std::size_t force_cut(std::string_view word) const;

    const WordModel* model_;
    After after_;
    bool is_word_whole_ = true;  ///< Whether held_ starts where its word does.
    std::string held_;
    std::size_t uncut_ = 0;  ///< No place in held_ before this one is fit for a cut.
  };

 protected:
  /// A key for two neighbours.
  static std::uint64_t pack(std::uint32_t left, std::uint32_t right) {
    return std::uint64_t{left} << 32 | right;
  }
};

}  // namespace retain::detail
