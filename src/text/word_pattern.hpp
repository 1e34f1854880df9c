#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;

namespace retain::detail {

/// A regular expression at which text is cut into words. Threads may share it.
class WordPattern {
 public:
  /// In Hugging Face's syntax. Throws Error, with a clause that says why, if it cannot be used.
  explicit WordPattern(std::string_view expression);

  /// How many bytes before its start a match can depend on.
  std::size_t context() const { return context_; }

  struct Match {
    enum class Kind { none, undecided, certain };
    /// Unless it is certain, `end` is the end of the text. Nothing matches before `begin`.
    Kind kind;
    std::size_t begin;
    std::size_t end;
  };

  /// For one thread at a time. The pattern must outlive it.
  class Matcher {
   public:
    explicit Matcher(const WordPattern& pattern);

    /// The first match from `from` on. `text` is valid UTF-8.
    Match find(std::string_view text, std::size_t from, bool is_complete);

   private:
    const pcre2_real_code_8* code_;
    std::unique_ptr<pcre2_real_match_data_8, void (*)(pcre2_real_match_data_8*)> match_;
  };

 private:
  std::unique_ptr<pcre2_real_code_8, void (*)(pcre2_real_code_8*)> code_;
  std::size_t context_ = 0;
};

}  // namespace retain::detail
