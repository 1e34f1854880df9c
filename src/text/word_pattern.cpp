#include "text/word_pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <new>

#include "core/fail.hpp"

namespace retain::detail {

WordPattern::WordPattern() : code_(nullptr, pcre2_code_free) {
  // Hugging Face's \s is White_Space, but PCRE2's also takes U+180E.
  const std::string_view expression =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\p{White_Space}\p{L}\p{N}]+)"
      R"(|\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+)";
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
                            PCRE2_UTF | PCRE2_ANCHORED, &error, &offset, nullptr));
  require(code_ != nullptr, "PCRE2 cannot compile the tokenizer's pattern (error ", error,
          "); it must be 10.40 or later, with Unicode");
  // Where there is no JIT this fails, and matching is merely slower.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE | PCRE2_JIT_PARTIAL_HARD);
}

WordPattern::Matcher::Matcher(const WordPattern& pattern)
    : code_(pattern.code_.get()),
      match_(pcre2_match_data_create(1, nullptr), pcre2_match_data_free) {
  if (match_ == nullptr) throw std::bad_alloc();
}

WordPattern::Word WordPattern::Matcher::first_word(std::string_view text, bool is_complete) {
  // A hard partial match is reported whenever the matcher has so much as looked at the end.
  const std::uint32_t options = PCRE2_NO_UTF_CHECK | (is_complete ? 0 : PCRE2_PARTIAL_HARD);
  const int status = pcre2_match(code_, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
                                 options, match_.get(), nullptr);
  if (status == PCRE2_ERROR_PARTIAL) return {text.size(), false};
  require(status > 0, "PCRE2 failed to cut the text into words (error ", status, ")");
  return {pcre2_get_ovector_pointer(match_.get())[1], true};
}

}  // namespace retain::detail
