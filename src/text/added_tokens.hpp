#pragma once

#include <bitset>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "retain/types.hpp"

namespace retain::detail {

/// Strings that become one token wherever they stand in the text.
class AddedTokens {
 public:
  struct Match {
    std::size_t begin;
    std::size_t end;
    std::optional<Token> token;
  };

  /// `content` is not empty.
  void add(const std::string& content, Token token);

  /// The leftmost match, and of those the longest. If it has no token, then none starts before
  /// `begin`, and that is either the end of `text` or a place that later bytes must decide.
  Match find(std::string_view text, bool is_complete) const;

 private:
  std::map<std::string, Token, std::less<>> tokens_;
  std::bitset<256> first_bytes_;
};

}  // namespace retain::detail
