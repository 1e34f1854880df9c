#include "base/fail.hpp"

#include <charconv>
#include <cstdio>

namespace retain::detail {

std::string format_number(double value, char conversion, int precision) {
  // The largest double has 309 digits before its point.
  std::string text(precision + 320, '\0');
#if defined(RETAIN_BARE_METAL)
  // The tables of to_chars would take over 100 kB, and there is no other locale.
  const char format[] = {'%', '.', '*', conversion, '\0'};
  text.resize(std::snprintf(text.data(), text.size(), format, precision, value));
#else
  const std::chars_format format = conversion == 'e'   ? std::chars_format::scientific
                                   : conversion == 'f' ? std::chars_format::fixed
                                                       : std::chars_format::general;
  text.resize(std::to_chars(text.data(), text.data() + text.size(), value, format, precision).ptr -
              text.data());
#endif
  return text;
}

void MessagePart::append_to(std::string& message) const {
  switch (kind_) {
    case Kind::c_string:
      message += c_string_;
      break;
    case Kind::text:
      message += text_;
      break;
    case Kind::letter:
      message += static_cast<char>(signed_);
      break;
    case Kind::real:
      message += format_number(real_, 'g', 6);
      break;
    case Kind::signed_integer:
      message += std::to_string(signed_);
      break;
    case Kind::unsigned_integer:
      message += std::to_string(unsigned_);
      break;
  }
}

std::string join_parts(std::initializer_list<MessagePart> parts) {
  std::string message;
  for (const MessagePart& part : parts) part.append_to(message);
  return message;
}

void throw_error(std::initializer_list<MessagePart> parts) { throw Error(join_parts(parts)); }

}  // namespace retain::detail
