#include "text_input.hpp"

#include <algorithm>
#include <array>

#include "interrupt.hpp"
#include "terminal.hpp"

namespace retain::cli {

Index piece_for(std::optional<Index> feed) {
  return std::min(feed.value_or(Stream::kTokensPerPass), Stream::kTokensPerPass);
}

void feed_in_pieces(std::span<const Token> tokens, Index piece, const TokenSink& sink) {
  while (!tokens.empty()) {
    const Index count = std::min(piece, std::ssize(tokens));
    sink(tokens.first(count));
    tokens = tokens.subspan(count);
  }
}

void read_text(detail::InputFile& file, TextCleaner& cleaner, Progress& progress,
               const std::function<void(std::string_view, bool)>& sink, bool goes_on) {
  std::array<char, kReadBytes> buffer = {};
  // An interrupt does not part \r from \n, or a run that goes on would see two line breaks.
  while (wait_for_input(file) || (file.size() && cleaner.is_after_return())) {
    const std::string_view bytes = file.read(buffer);
    if (bytes.empty()) return sink(cleaner.finish(goes_on), true);
    sink(cleaner.push(bytes), false);
    cleaner.require_valid();
    progress.advance(bytes.size());
  }
  sink(cleaner.interrupt(), true);
}

std::vector<Token> read_first_tokens(const std::string& path, const TextFlags& flags,
                                     const Tokenizer& tokenizer, std::size_t count) {
  TextEncoder encoder(tokenizer);
  detail::InputFile file(path);
  TextCleaner cleaner(flags, file.name());
  std::array<char, kReadBytes> buffer = {};
  std::vector<Token> tokens;
  for (bool has_ended = false; !has_ended && tokens.size() < count;) {
    const std::string_view bytes = file.read(buffer);
    has_ended = bytes.empty();
    encoder.push(has_ended ? cleaner.finish() : cleaner.push(bytes), tokens);
    cleaner.require_valid();
  }
  encoder.finish(tokens);
  tokens.resize(std::min(count, tokens.size()));
  return tokens;
}

Progress progress_through(const detail::InputFile& file, const std::string& activity,
                          bool is_wanted) {
  return Progress(activity, "bytes", file.size(), is_wanted && !file.is_terminal());
}

}  // namespace retain::cli
