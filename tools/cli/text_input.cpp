#include "text_input.hpp"

#include <algorithm>
#include <array>

#include "command.hpp"
#include "interrupt.hpp"
#include "io/lookalike.hpp"
#include "stream/stream_data.hpp"

namespace retain::cli {

Index piece_for(std::optional<Index> feed) {
  return std::min(feed.value_or(detail::kPieceRows), detail::kPieceRows);
}

void feed_in_pieces(std::span<const Token> tokens, Index piece, const TokenSink& sink) {
  while (!tokens.empty()) {
    const Index count = piece > 0 ? std::min(piece, std::ssize(tokens)) : std::ssize(tokens);
    sink(tokens.first(count));
    tokens = tokens.subspan(count);
  }
}

std::size_t read_text(detail::InputFile& file, Progress& progress,
                      const std::function<void(std::string_view)>& sink) {
  std::array<char, kReadBytes> buffer = {};
  for (std::size_t total = 0;;) {
    const std::string_view bytes = wait_for_input(file) ? file.read(buffer) : "";
    if (total == 0) detail::refuse_encoded_text(bytes, file.name());
    sink(bytes);
    if (bytes.empty()) return total;
    total += bytes.size();
    progress.advance(bytes.size());
  }
}

std::size_t read_tokens(detail::InputFile& file, const Tokenizer& tokenizer, Index piece,
                        Progress& progress, const TokenSink& sink) {
  TextEncoder encoder(tokenizer);
  std::vector<Token> tokens;
  return read_text(file, progress, [&](std::string_view bytes) {
    const bool is_last = bytes.empty();
    is_last ? encoder.finish(tokens) : encoder.push(bytes, tokens);
    const Index ready =
        std::ssize(tokens) - (is_last || piece == 0 ? 0 : std::ssize(tokens) % piece);
    feed_in_pieces(std::span(tokens).first(ready), piece, sink);
    tokens.erase(tokens.begin(), tokens.begin() + ready);
  });
}

std::vector<Token> read_first_tokens(const std::string& path, const Tokenizer& tokenizer,
                                     std::size_t count) {
  TextEncoder encoder(tokenizer);
  detail::InputFile file(path);
  std::array<char, kReadBytes> buffer = {};
  std::vector<Token> tokens;
  std::string_view bytes = file.read(buffer);
  detail::refuse_encoded_text(bytes, file.name());
  while (!bytes.empty()) {
    encoder.push(bytes, tokens);
    bytes = tokens.size() < count ? file.read(buffer) : "";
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
