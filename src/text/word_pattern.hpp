#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;

namespace retain::detail {

/// The regular expression that cuts text into words before BPE. Threads may share it.
class WordPattern {
 public:
  /// GPT-2's: contractions, and runs of letters, of digits, of white space and of anything else.
  static WordPattern gpt2();
  /// Any text is one word.
  static WordPattern whole();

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
  explicit WordPattern(std::string_view expression);

  std::unique_ptr<pcre2_real_code_8, void (*)(pcre2_real_code_8*)> code_;
};

}  // namespace retain::detail
