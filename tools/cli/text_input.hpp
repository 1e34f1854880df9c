#pragma once

#include <functional>
#include <optional>
#include <span>

#include "base/files/file.hpp"
#include "retain/stream.hpp"
#include "retain/tokenizer.hpp"
#include "terminal.hpp"
#include "text_cleaner.hpp"

namespace retain::cli {

using TokenSink = std::function<void(std::span<const Token>)>;

/// The most bytes of a text that are taken in at once.
constexpr std::size_t kReadBytes = 8192;

/// Tokens in each call of a stream. --feed cannot raise it, or memory would grow with the text.
Index piece_for(std::optional<Index> feed);

/// Gives `sink` `piece` tokens at a time and then the rest.
void feed_in_pieces(std::span<const Token> tokens, Index piece, const TokenSink& sink);

/// Gives `sink` the text of a file as it arrives, and tells it which part is the last: that at the
/// end, or at an interrupt. `goes_on` is as for TextCleaner::finish.
void read_text(detail::InputFile& file, TextCleaner& cleaner, Progress& progress,
               const std::function<void(std::string_view text, bool is_last)>& sink,
               bool goes_on = false);

/// The first `count` tokens of a text, or all if it has fewer. It reads little more than those.
std::vector<Token> read_first_tokens(const std::string& path, const TextFlags& flags,
                                     const Tokenizer& tokenizer, std::size_t count);

/// For work that goes through `file`. It stays out of the way of somebody who is typing the text.
Progress progress_through(const detail::InputFile& file, const std::string& activity,
                          bool is_wanted = true);

}  // namespace retain::cli
