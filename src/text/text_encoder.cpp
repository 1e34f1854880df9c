#include <utility>

#include "base/strings/utf8.hpp"
#include "retain/tokenizer.hpp"
#include "text/tokenizer_data.hpp"

namespace retain {
namespace {

/// The stages take this much at a time, so that their buffers do not grow with a call.
constexpr std::size_t kSlice = 4096;
/// Once the stages hold this many bytes, they run again only when an eighth as many have come. A
/// long word that arrives a byte at a time would otherwise take quadratic time.
constexpr std::size_t kLongHold = 256;

/// The chain that text/stage.hpp describes.
class Stages {
 public:
  Stages(const detail::TokenizerData& data, bool is_at_start)
      : added_to_raw_(data.added_to_raw),
        normalizer_(data.normalizer, is_at_start),
        added_to_normalized_(data.added_to_normalized),
        pre_tokenizer_(data.pre_tokenizer, is_at_start),
        model_(*data.model, is_at_start) {}

  void feed(std::string_view text, bool is_last, std::vector<Token>& tokens) {
    const detail::NextStage encode = [&](std::string_view part, bool ends) {
      model_.feed(part, ends, tokens);
    };
    const detail::NextStage split = [&](std::string_view part, bool ends) {
      pre_tokenizer_.feed(part, ends, encode);
    };
    const auto find_added = [&](std::string_view part, bool ends) {
      added_to_normalized_.feed(part, ends, split, tokens);
    };
    const auto normalize = [&](std::string_view part, bool ends) {
      normalizer_.feed(part, ends, std::cref(find_added));
    };
    added_to_raw_.feed(text, is_last, normalize, tokens);
  }

  std::size_t held_bytes() const {
    return added_to_raw_.held_bytes() + normalizer_.held_bytes() +
           added_to_normalized_.held_bytes() + pre_tokenizer_.held_bytes() + model_.held_bytes();
  }

 private:
  detail::AddedTokens::Stage added_to_raw_;
  detail::Normalizer::Stage normalizer_;
  detail::AddedTokens::Stage added_to_normalized_;
  detail::PreTokenizer::Stage pre_tokenizer_;
  detail::WordModel::Stage model_;
};

}  // namespace

class TextEncoder::Pipeline {
 public:
  Pipeline(std::shared_ptr<const detail::TokenizerData> data, EncodeOptions options)
      : data_(std::move(data)),
        fresh_(*data_, !options.continues),
        stages_(fresh_),
        trial_(fresh_) {}

  /// Works on a copy of the stages, so that an error changes nothing.
  void take(std::string_view bytes, bool is_last, std::vector<Token>& tokens) {
    const std::size_t held = stages_.held_bytes();
    if (!is_last && held >= kLongHold && waiting_.size() + bytes.size() < held / 8) {
      waiting_ += bytes;
      return;
    }
    const std::size_t tokens_before = tokens.size();
    try {
      trial_ = stages_;
      std::string text = waiting_;
      for (std::size_t done = 0; done < bytes.size(); done += kSlice) {
        text += bytes.substr(done, kSlice);
        const std::size_t whole = text.size() - detail::unfinished_suffix(text);
        trial_.feed(std::string_view(text).substr(0, whole), false, tokens);
        text.erase(0, whole);
      }
      if (is_last) trial_.feed(std::exchange(text, ""), true, tokens);
      if (is_last) trial_ = fresh_;
      waiting_.assign(text);
      std::swap(stages_, trial_);
    } catch (...) {
      tokens.resize(tokens_before);
      throw;
    }
  }

 private:
  std::shared_ptr<const detail::TokenizerData> data_;
  Stages fresh_;
  Stages stages_;
  Stages trial_;
  std::string waiting_;
};

TextEncoder::TextEncoder(const Tokenizer& tokenizer, EncodeOptions options)
    : pipeline_(std::make_unique<Pipeline>(tokenizer.data_, options)) {}
TextEncoder::TextEncoder(TextEncoder&&) noexcept = default;
TextEncoder& TextEncoder::operator=(TextEncoder&&) noexcept = default;
TextEncoder::~TextEncoder() = default;

void TextEncoder::push(std::string_view bytes, std::vector<Token>& tokens) {
  pipeline_->take(bytes, false, tokens);
}

void TextEncoder::finish(std::vector<Token>& tokens) { pipeline_->take({}, true, tokens); }

}  // namespace retain
