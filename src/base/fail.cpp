#include "base/fail.hpp"

#include <cstdio>

namespace retain::detail {

std::string format_number(double value, char conversion, int precision) {
  const char format[] = {'%', '.', '*', conversion, '\0'};
  std::string text(std::snprintf(nullptr, 0, format, precision, value), '\0');
  std::snprintf(text.data(), text.size() + 1, format, precision, value);
  // The host's locale may have another decimal point, even one of several bytes.
  const std::size_t point = text.find_first_not_of("+-0123456789einfa");
  if (point != std::string::npos) {
    text.replace(point, text.find_first_of("0123456789", point) - point, 1, '.');
  }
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
