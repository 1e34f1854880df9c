#pragma once

#include <functional>
#include <optional>
#include <span>

#include "io/file.hpp"
#include "retain/stream.hpp"
#include "retain/tokenizer.hpp"
#include "terminal.hpp"

namespace retain::cli {

using TokenSink = std::function<void(std::span<const Token>)>;

/// The most bytes of a text that are taken in at once.
constexpr std::size_t kReadBytes = 8192;

/// Tokens in each call of a stream. --feed cannot raise it, or memory would grow with the text.
Index piece_for(std::optional<Index> feed);

/// Gives `sink` `piece` tokens at a time and then the rest, or all at once if `piece` is 0.
void feed_in_pieces(std::span<const Token> tokens, Index piece, const TokenSink& sink);

/// Gives `sink` the bytes of a file as they arrive, and none at its end or at an interrupt. Returns
/// their number.
std::size_t read_text(detail::InputFile& file, Progress& progress,
                      const std::function<void(std::string_view)>& sink);

/// The same for its tokens, in constant memory, and in pieces as from feed_in_pieces.
std::size_t read_tokens(detail::InputFile& file, const Tokenizer& tokenizer, Index piece,
                        Progress& progress, const TokenSink& sink);

/// The first `count` tokens of a text, or all if it has fewer. It reads little more than those.
std::vector<Token> read_first_tokens(const std::string& path, const Tokenizer& tokenizer,
                                     std::size_t count);

/// For work that goes through `file`. It stays out of the way of somebody who is typing the text.
Progress progress_through(const detail::InputFile& file, const std::string& activity,
                          bool is_wanted = true);

}  // namespace retain::cli
