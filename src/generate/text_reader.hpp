#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "retain/stream.hpp"

namespace retain::detail {

/// What the model reads before any text.
std::vector<Token> begin_tokens(const Model& model);

/// Whether `stream` has taken more than those. Then a text neither gains nor loses the space that
/// some tokenizers put at its start.
bool has_begun(const Stream& stream);

/// Tokenizes one text, cut anywhere, for the place where a stream stands.
class TextReader {
 public:
  explicit TextReader(const Stream& stream);

  /// What the stream must take first: the begin tokens if it is at its start.
  const std::vector<Token>& opening() const { return opening_; }
  /// Appends the tokens that are now certain, but for a begin token that the text starts with.
  void push(std::string_view bytes, bool is_last, std::vector<Token>& tokens);

 private:
  TextEncoder encoder_;
  std::vector<Token> opening_;
  std::optional<Token> repeated_;  ///< Until the first token has come.
};

}  // namespace retain::detail
