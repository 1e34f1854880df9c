#include "text/word_pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <new>

#include "base/fail.hpp"
#include "text/oniguruma.hpp"

namespace retain::detail {
namespace {

constexpr std::size_t kLongestExpression = std::size_t{64} << 10;
constexpr std::size_t kFarthestBehind = 256;
/// On the steps of one match, and on the KiB that it takes.
constexpr std::string_view kMatchLimits = "(*LIMIT_MATCH=1000000)(*LIMIT_HEAP=65536)";

std::string pcre2_complaint(int error) {
  std::array<char, 256> text = {};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

}  // namespace

WordPattern::WordPattern(std::string_view expression) : code_(nullptr, pcre2_code_free) {
  require(expression.size() <= kLongestExpression, "it has more than ", kLongestExpression >> 10,
          " KiB");
  const Pcre2Expression translated = translate_oniguruma(expression);
  const std::string text = concat(kMatchLimits, translated.text);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), PCRE2_UTF,
                            &error, &offset, nullptr));
  if (error == PCRE2_ERROR_HEAP_FAILED) throw std::bad_alloc();
  require(code_ != nullptr, "PCRE2 cannot compile it: ", pcre2_complaint(error));

  std::uint32_t longest = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_MAXLOOKBEHIND, &longest);
  require(longest <= kFarthestBehind, "it looks back more than ", kFarthestBehind, " characters");
  // One lookbehind may stand in another, and \A looks one character further.
  context_ = 4 * (translated.lookbehinds * longest + 1);
  // Where there is no JIT this fails, and matching is merely slower.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE | PCRE2_JIT_PARTIAL_HARD);
}

WordPattern::Matcher::Matcher(const WordPattern& pattern)
    : code_(pattern.code_.get()),
      match_(pcre2_match_data_create(1, nullptr), pcre2_match_data_free) {
  if (match_ == nullptr) throw std::bad_alloc();
}

WordPattern::Match WordPattern::Matcher::find(std::string_view text, std::size_t from,
                                              bool is_complete) {
  const auto match = [&](std::uint32_t options) {
    // A hard partial match is reported whenever the matcher has so much as looked at the end.
    options |= PCRE2_NO_UTF_CHECK | (is_complete ? 0 : PCRE2_PARTIAL_HARD);
    return pcre2_match(code_, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from, options,
                       match_.get(), nullptr);
  };
  int status = match(0);
  // A group that repeats a thousand times fills the JIT's small stack.
  if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = match(PCRE2_NO_JIT);
  if (status == PCRE2_ERROR_NOMATCH) return {Match::Kind::none, text.size(), text.size()};
  const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match_.get());
  if (status == PCRE2_ERROR_PARTIAL) return {Match::Kind::undecided, ends[0], text.size()};
  if (status < 0) fail("the tokenizer's pattern cannot cut this text: ", pcre2_complaint(status));
  return {Match::Kind::certain, ends[0], ends[1]};
}

}  // namespace retain::detail
