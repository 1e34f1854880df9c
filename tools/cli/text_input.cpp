#include "text_input.hpp"

#include <algorithm>
#include <array>

#include "command.hpp"

namespace retain::cli {
namespace {

constexpr std::size_t kReadBytes = 8192;

/// A byte-order mark and then an ASCII character. Any other bytes go to the tokenizer as they are.
bool starts_as_utf16(std::string_view bytes) {
  return bytes.size() >= 4 && ((bytes.starts_with("\xFF\xFE") && bytes[2] != 0 && bytes[3] == 0) ||
                               (bytes.starts_with("\xFE\xFF") && bytes[2] == 0 && bytes[3] != 0));
}

}  // namespace

void feed_in_pieces(std::span<const Token> tokens, Index piece, const TokenSink& sink) {
  while (!tokens.empty()) {
    const Index count = piece > 0 ? std::min(piece, std::ssize(tokens)) : std::ssize(tokens);
    sink(tokens.first(count));
    tokens = tokens.subspan(count);
  }
}

std::size_t read_tokens(detail::InputFile& file, const Tokenizer& tokenizer, Index piece,
                        Progress& progress, const TokenSink& sink) {
  TextEncoder encoder(tokenizer);
  std::array<char, kReadBytes> buffer = {};
  std::vector<Token> tokens;
  std::size_t total = 0;
  for (bool is_last = false; !is_last;) {
    const std::string_view bytes = file.read(buffer);
    require(total > 0 || !starts_as_utf16(bytes), file.name(),
            " is UTF-16 text; convert it to UTF-8, for instance with iconv");
    is_last = bytes.empty();
    is_last ? encoder.finish(tokens) : encoder.push(bytes, tokens);
    const Index ready =
        std::ssize(tokens) - (is_last || piece == 0 ? 0 : std::ssize(tokens) % piece);
    feed_in_pieces(std::span(tokens).first(ready), piece, sink);
    tokens.erase(tokens.begin(), tokens.begin() + ready);
    total += bytes.size();
    progress.advance(bytes.size());
  }
  return total;
}

Progress progress_through(const detail::InputFile& file, const std::string& activity,
                          bool is_wanted) {
  return Progress(activity, "bytes", file.size(), is_wanted && !file.is_terminal());
}

TextStream::TextStream(const std::filesystem::path& path, Context& context, Form form)
    : model(Model::load(path)), tokenizer(Tokenizer::load(path)), stream(model, {.form = form}) {
  // A config.json often keeps a default id that its tokenizer uses for ordinary text.
  const std::optional<Token> begin = model.info().begin_token;
  if (begin && tokenizer.is_special(*begin)) stream.feed(context, {&*begin, 1});
}

}  // namespace retain::cli
