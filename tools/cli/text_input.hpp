#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <span>

#include "io/file.hpp"
#include "retain/stream.hpp"
#include "retain/tokenizer.hpp"
#include "terminal.hpp"

namespace retain::cli {

using TokenSink = std::function<void(std::span<const Token>)>;

/// Tokens in each call of a stream. --feed cannot raise it, or memory would grow with the text.
inline Index piece_for(std::optional<Index> feed) {
  constexpr Index kMost = 192;
  return std::min(feed.value_or(kMost), kMost);
}

/// Gives `sink` `piece` tokens at a time and then the rest, or all at once if `piece` is 0.
void feed_in_pieces(std::span<const Token> tokens, Index piece, const TokenSink& sink);

/// The same for the tokens of a file, as it arrives and in constant memory. Returns its length.
std::size_t read_tokens(detail::InputFile& file, const Tokenizer& tokenizer, Index piece,
                        Progress& progress, const TokenSink& sink);

/// For work that goes through `file`. It stays out of the way of somebody who is typing the text.
Progress progress_through(const detail::InputFile& file, const std::string& activity,
                          bool is_wanted = true);

/// A model with its tokenizer and one stream, which has been fed the begin token if there is one.
struct TextStream {
  TextStream(const std::filesystem::path& path, Context& context, Form form);

  Model model;
  Tokenizer tokenizer;
  Stream stream;
};

}  // namespace retain::cli
