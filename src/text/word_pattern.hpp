#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;

namespace retain::detail {

/// GPT-2's regular expression for words: contractions, and runs of letters, of digits, of white
/// space and of anything else. Threads may share it.
class WordPattern {
 public:
  WordPattern();

  struct Word {
    std::size_t length;
    bool is_certain;  ///< If not, the word runs to the end of the text, and more could change it.
  };

  /// For one thread at a time. The pattern must outlive it.
  class Matcher {
   public:
    explicit Matcher(const WordPattern& pattern);

    /// `text` is valid UTF-8 and not empty.
    Word first_word(std::string_view text, bool is_complete);

   private:
    const pcre2_real_code_8* code_;
    std::unique_ptr<pcre2_real_match_data_8, void (*)(pcre2_real_match_data_8*)> match_;
  };

 private:
  std::unique_ptr<pcre2_real_code_8, void (*)(pcre2_real_code_8*)> code_;
};

}  // namespace retain::detail
