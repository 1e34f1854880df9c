#include <utility>

#include "retain/tokenizer.hpp"
#include "text/tokenizer_data.hpp"
#include "text/utf8.hpp"

namespace retain {
namespace {

/// A word longer than this is cut, so that memory stays bounded.
constexpr std::size_t kLongestWord = std::size_t{64} << 10;
/// What a cut leaves of a word, at least: enough that the pattern goes on with the same run.
constexpr std::size_t kLeastRemainder = 16;
/// How much of a word is looked at beyond a forced cut.
constexpr std::size_t kLookAhead = 1024;
/// A run of white space gives its last character to the word after it.
constexpr std::size_t kLongestCharacter = 4;
/// From this many bytes held back, they are scanned again only once they have grown by an eighth.
/// A long word that arrives a byte at a time would otherwise take quadratic time.
constexpr std::size_t kLongHold = 256;

}  // namespace

/// Each stage takes text and whether more of it can follow, appends the tokens that are certain,
/// and returns how many bytes those cover. The rest is offered again with what comes next.
class TextEncoder::Pipeline {
 public:
  explicit Pipeline(std::shared_ptr<const detail::TokenizerData> data)
      : data_(std::move(data)), matcher_(data_->words) {}

  void take(std::string_view bytes, bool is_complete, std::vector<Token>& tokens) {
    const std::size_t held_before = held_.size();
    const std::size_t tokens_before = tokens.size();
    const bool was_at_start = at_start_;
    held_ += bytes;
    if (held_.size() < next_scan_ && !is_complete) return;
    try {
      held_.erase(0, split_at_added<0>(held_, is_complete, tokens));
    } catch (...) {
      held_.resize(held_before);
      tokens.resize(tokens_before);
      at_start_ = was_at_start;
      throw;
    }
    next_scan_ = held_.size() < kLongHold ? 0 : held_.size() + held_.size() / 8;
  }

 private:
  template <std::size_t Pass>
  std::size_t split_at_added(std::string_view text, bool is_complete, std::vector<Token>& tokens) {
    if constexpr (Pass == std::tuple_size_v<decltype(data_->added)>) {
      return add_prefix_space(text, is_complete, tokens);
    } else {
      for (std::size_t done = 0;;) {
        const std::string_view rest = text.substr(done);
        const auto [begin, end, token] = data_->added[Pass].find(rest, is_complete);
        const std::size_t used =
            split_at_added<Pass + 1>(rest.substr(0, begin), is_complete || token, tokens);
        if (!token) return done + used;
        tokens.push_back(*token);
        done += end;
      }
    }
  }

  std::size_t add_prefix_space(std::string_view text, bool is_complete,
                               std::vector<Token>& tokens) {
    const bool needs_space =
        data_->adds_prefix_space && at_start_ && !text.empty() && text[0] != ' ';
    const std::size_t used =
        needs_space ? split_at_invalid(std::string(1, ' ').append(text), is_complete, tokens)
                    : split_at_invalid(text, is_complete, tokens);
    at_start_ = is_complete || (at_start_ && used == 0);
    return needs_space && used > 0 ? used - 1 : used;
  }

  std::size_t split_at_invalid(std::string_view text, bool is_complete,
                               std::vector<Token>& tokens) {
    for (std::size_t done = 0;; ++done) {
      const std::string_view valid = text.substr(done, detail::valid_prefix(text.substr(done)));
      const std::string_view rest = text.substr(done + valid.size());
      const bool is_invalid =
          !rest.empty() && (is_complete || detail::unfinished_prefix(rest) < rest.size());
      done += split_into_words(valid, is_complete || is_invalid, tokens);
      if (!is_invalid) return done;
      data_->bpe.encode(rest.substr(0, 1), scratch_, tokens);
    }
  }

  std::size_t split_into_words(std::string_view text, bool is_complete,
                               std::vector<Token>& tokens) {
    std::size_t done = 0;
    while (done < text.size()) {
      const auto [length, is_certain] = matcher_.first_word(text.substr(done), is_complete);
      const std::size_t end = done + length;
      // An unfinished word is cut only where it would be if it had come whole.
      const std::size_t most =
          kLongestWord + kLeastRemainder + (is_certain ? 0 : kLongestCharacter);
      while (end - done > most) {
        const std::size_t cut = find_cut(text.substr(done));
        data_->bpe.encode(text.substr(done, cut), scratch_, tokens);
        done += cut;
      }
      if (!is_certain) break;
      data_->bpe.encode(text.substr(done, end - done), scratch_, tokens);
      done = end;
    }
    return done;
  }

  /// The last place within kLongestWord that no token can span, if there is one.
  std::size_t find_cut(std::string_view word) {
    for (std::size_t cut = kLongestWord; cut > 0; --cut) {
      if (!data_->bpe.can_join(word[cut - 1], word[cut]) && !detail::is_continuation(word[cut])) {
        return cut;
      }
    }
    return force_cut(word);
  }

  /// Between two tokens of the word's start, well before its end. That changes no id unless what
  /// follows reaches back this far, which few vocabularies allow.
  std::size_t force_cut(std::string_view word) {
    std::vector<Token> trial;
    data_->bpe.encode(word.substr(0, kLongestWord), scratch_, trial);
    std::size_t cut = kLongestWord - kLookAhead;
    while (detail::is_continuation(word[cut])) --cut;
    std::size_t end = 0;
    for (const Token token : trial) {
      end += data_->vocabulary[token].bytes.size();
      if (end > kLongestWord - kLookAhead) break;
      if (!detail::is_continuation(word[end])) cut = end;
    }
    return cut;
  }

  std::shared_ptr<const detail::TokenizerData> data_;
  detail::WordPattern::Matcher matcher_;
  detail::Bpe::Scratch scratch_;
  std::string held_;
  std::size_t next_scan_ = 0;
  bool at_start_ = true;  ///< Of the text, or of a stretch after an added token.
};

TextEncoder::TextEncoder(const Tokenizer& tokenizer)
    : pipeline_(std::make_unique<Pipeline>(tokenizer.data_)) {}
TextEncoder::TextEncoder(TextEncoder&&) noexcept = default;
TextEncoder& TextEncoder::operator=(TextEncoder&&) noexcept = default;
TextEncoder::~TextEncoder() = default;

void TextEncoder::push(std::string_view bytes, std::vector<Token>& tokens) {
  pipeline_->take(bytes, false, tokens);
}

void TextEncoder::finish(std::vector<Token>& tokens) { pipeline_->take({}, true, tokens); }

}  // namespace retain
