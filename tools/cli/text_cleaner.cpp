#include "text_cleaner.hpp"

#include <strings.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <utility>

#include "base/strings/utf8.hpp"

namespace retain::cli {

void TextFlags::add_to(CLI::App& command) {
  add_text(command, "--encoding", "NAME", encoding,
           "The text's encoding, as 'iconv --list' names it (default: UTF-8)");
  command.add_flag("--raw", is_raw, "Take the text's bytes as they are, line ends too");
}

TextCleaner::TextCleaner(const TextFlags& flags, std::string name, std::string_view half_character)
    : name_(std::move(name)),
      encoding_(flags.encoding.value_or("UTF-8")),
      is_utf8_(strcasecmp(encoding_.c_str(), "UTF-8") == 0) {
  require(!flags.is_raw || !flags.encoding, "give either --encoding or --raw, not both");
  if (flags.is_raw) return;
  iconv_t opened = iconv_open("UTF-8", encoding_.c_str());
  const bool is_open = reinterpret_cast<std::intptr_t>(opened) != -1;
  if (is_open) converter_.reset(opened);
  // An empty name would mean the locale's.
  require(is_open && !encoding_.empty(), "--encoding '", encoding_,
          "' is not known here; 'iconv --list' has the names, such as latin1, cp1252 and utf-16");
  if (is_utf8_) pending_ = half_character;
  earlier_ = pending_.size();
}

std::string TextCleaner::push(std::string_view bytes) {
  if (!converter_) {
    offset_ += bytes.size();
    return std::string(bytes);
  }
  pending_ += bytes;
  const bool starts = offset_ == 0;
  const std::string text = convert();
  return tidy(std::string_view(text).substr(starts ? std::min(earlier_, text.size()) : 0));
}

void TextCleaner::require_valid() const {
  if (!is_invalid_) return;
  fail(name_, " is not text in ", encoding_, ": it has the byte ",
       static_cast<int>(static_cast<unsigned char>(pending_[0])), " at offset ", offset(),
       "; name its encoding with --encoding, unpack it if it is compressed, or take its ",
       "bytes as they are with --raw");
}

std::string TextCleaner::finish(bool goes_on) {
  require_valid();
  const std::size_t skipped = offset_ == 0 ? earlier_ : 0;
  if (pending_.size() == skipped) {
    // Some encodings hold a letter back, in case an accent follows.
    std::array<char, 16> rest = {};
    char* end = rest.data();
    std::size_t room = rest.size();
    if (converter_) iconv(converter_.get(), nullptr, nullptr, &end, &room);
    return tidy({rest.data(), end});
  }
  require(goes_on && is_utf8_, name_, " ends within a character of ", encoding_, ", at offset ",
          offset(),
          "; name its encoding with --encoding, or take its bytes as they are with --raw");
  offset_ += pending_.size();
  return std::exchange(pending_, {}).substr(skipped);
}

std::string TextCleaner::clean(std::string_view bytes, bool goes_on) {
  const std::string text = push(bytes);
  return text + finish(goes_on);
}

/// Takes all that it can from `pending_`.
std::string TextCleaner::convert() {
  constexpr std::size_t kMostGrowth = 16;  // One byte of TSCII can be four characters.
  std::string text(kMostGrowth * (pending_.size() + 1), '\0');
  char* from = pending_.data();
  char* to = text.data();
  std::size_t left = pending_.size();
  std::size_t room = text.size();
  is_invalid_ = iconv(converter_.get(), &from, &left, &to, &room) == SIZE_MAX && errno != EINVAL;
  text.resize(text.size() - room);
  std::size_t taken = pending_.size() - left;
  // iconv lets through numbers past Unicode, and zeros, which are in no text.
  if (const std::size_t valid = std::min(detail::valid_prefix(text), text.find('\0'));
      is_utf8_ && valid < text.size()) {
    is_invalid_ = true;
    text.resize(taken = valid);
  }
  // Nearly any bytes are valid in some encodings. U+FFFE is a byte-order mark read backwards.
  const bool is_text = text.find('\0') == std::string::npos &&
                       (is_utf8_ || has_begun_ || !text.starts_with("\uFFFE"));
  require(
      is_text, name_, " is not text in ", encoding_,
      ": read so, it has zeros or a reversed byte-order mark; give another --encoding, such as ",
      "utf-16, unpack it if it is compressed, or take its bytes as they are with --raw");
  pending_.erase(0, taken);
  offset_ += taken;
  return text;
}

std::string TextCleaner::tidy(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  if (!text.empty() && !std::exchange(has_begun_, true) && text.starts_with(kByteOrderMark)) {
    text.remove_prefix(kByteOrderMark.size());
  }
  std::string tidied;
  for (const char byte : text) {
    const bool follows_return = std::exchange(is_after_return_, byte == '\r');
    if (byte != '\n' || !follows_return) tidied += byte == '\r' ? '\n' : byte;
  }
  return tidied;
}

}  // namespace retain::cli
