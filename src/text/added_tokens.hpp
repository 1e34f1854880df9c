#pragma once

#include <bitset>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "retain/types.hpp"
#include "text/stage.hpp"

namespace retain::detail {

struct AddedToken {
  Token token = 0;
  bool is_single_word = false;  ///< It does not count with a letter or a digit beside it.
  bool strips_left = false;     ///< It takes the white space before it.
  bool strips_right = false;
  bool is_special = false;
  bool stays_text = false;  ///< It is found, so that no other is found in it, and then passed over.
  std::size_t lead = 0;     ///< The bytes that the normalizer put before its content.
};

/// Strings that become one token wherever they stand in the text.
class AddedTokens {
  struct Match {
    std::size_t begin;
    std::size_t end;
    const AddedToken* token;
  };

 public:
  /// `content` is valid UTF-8 and not empty.
  void add(const std::string& content, AddedToken token);

  /// Appends the added tokens to `tokens`, and passes on the stretches between them.
  class Stage {
   public:
    /// No special token is found that overlaps `plain`. With any, a text comes in one part.
    explicit Stage(const AddedTokens& added, std::span<const ByteRange> plain = {})
        : added_(&added), plain_(plain) {}

    void feed(std::string_view text, bool is_last, const NextStage& next,
              std::vector<Token>& tokens);
    std::size_t held_bytes() const { return held_.size(); }
    /// Where the stretch that is being passed on starts, in a text that came in one part.
    std::size_t stretch_start() const { return stretch_start_; }

   private:
    Match find_next(bool is_last) const;
    bool follows_word(std::size_t place) const;

    const AddedTokens* added_;
    std::span<const ByteRange> plain_;
    std::string held_;
    std::size_t stretch_start_ = 0;
    std::size_t searched_ = 0;   ///< How much of held_ is known to start no token.
    bool follows_word_ = false;  ///< Whether a word character stands before held_.
    bool is_stripping_ = false;
  };

 private:
  /// The leftmost match from `from` on, and of those the longest. If it has no token, then none
  /// starts before `begin`, which is either the end of `text` or a place that later bytes decide.
  Match find(std::string_view text, std::size_t from, bool is_last,
             std::span<const ByteRange> plain) const;

  std::map<std::string, AddedToken, std::less<>> tokens_;
  std::bitset<256> first_bytes_;
  bool any_strips_left_ = false;
};

}  // namespace retain::detail
