#pragma once

#include <iconv.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "command.hpp"

namespace retain::cli {

/// How the text that a command reads was saved.
struct TextFlags {
  std::optional<std::string> encoding;
  bool is_raw = false;

  void add_to(CLI::App& command);
};

/// Turns text as people save it, cut anywhere, into UTF-8 with no byte-order mark, and with \n for
/// \r\n and \r. With --raw, it changes nothing.
class TextCleaner {
 public:
  /// `name` starts its messages. The text finishes the `half_character` of an earlier one.
  TextCleaner(const TextFlags& flags, std::string name, std::string_view half_character = {});

  /// The text that `bytes` complete, as far as it is valid.
  std::string push(std::string_view bytes);
  /// Throws Error if `push` has stopped short.
  void require_valid() const;
  /// The same at the end. If the text `goes_on` in another run, it may end with half a character of
  /// UTF-8, which is returned.
  std::string finish(bool goes_on = false);
  /// Ends the text wherever it stands. Half a character of another encoding counts as not read.
  std::string interrupt() { return is_utf8_ ? finish(true) : ""; }
  /// `push` and `finish`, for a whole text.
  std::string clean(std::string_view bytes, bool goes_on = false);

  /// How many bytes have become text.
  std::size_t offset() const { return offset_ - std::min(offset_, earlier_); }
  bool is_after_return() const { return is_after_return_; }

 private:
  std::string convert();
  std::string tidy(std::string_view text);

  std::string name_;
  std::string encoding_;
  bool is_utf8_;
  std::unique_ptr<void, int (*)(iconv_t)> converter_{nullptr, iconv_close};
  std::string pending_;
  std::size_t earlier_ = 0;  ///< The first bytes, which belong to the earlier text.
  std::size_t offset_ = 0;   ///< Of `pending_`, counting those.
  bool has_begun_ = false;
  bool is_after_return_ = false;
  bool is_invalid_ = false;
};

}  // namespace retain::cli
