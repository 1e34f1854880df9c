// Messages, and the errors that carry them. Each use costs a list of parts and one call, and no
// iostream is linked, which keeps retain::core small.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "retain/error.hpp"

namespace retain::detail {

/// `value` as printf would write it in the C locale. `conversion` is 'e', 'f' or 'g'.
std::string format_number(double value, char conversion, int precision);

/// A text or a number in a message. It does not own the text.
class MessagePart {
 public:
  MessagePart(const char* text) : kind_(Kind::c_string), c_string_(text) {}
  MessagePart(std::string_view text) : kind_(Kind::text), text_(text) {}
  MessagePart(const std::string& text) : MessagePart(std::string_view(text)) {}
  MessagePart(char letter) : kind_(Kind::letter), signed_(letter) {}
  MessagePart(double number) : kind_(Kind::real), real_(number) {}
  template <std::signed_integral T>
  MessagePart(T number) : kind_(Kind::signed_integer), signed_(number) {}
  template <std::unsigned_integral T>
  MessagePart(T number) : kind_(Kind::unsigned_integer), unsigned_(number) {}

  void append_to(std::string& message) const;

 private:
  enum class Kind { c_string, text, letter, real, signed_integer, unsigned_integer };

  Kind kind_;
  union {
    const char* c_string_;
    std::string_view text_;
    double real_;
    std::int64_t signed_;
    std::uint64_t unsigned_;
  };
};

std::string join_parts(std::initializer_list<MessagePart> parts);
[[noreturn]] __attribute__((cold)) void throw_error(std::initializer_list<MessagePart> parts);

template <class... Parts>
std::string concat(const Parts&... parts) {
  return join_parts({parts...});
}

template <class... Parts>
[[noreturn]] __attribute__((cold, noinline)) void fail(const Parts&... parts) {
  throw_error({parts...});
}

/// Throws unless `condition` holds. The message is put together only then, so a check that passes
/// allocates nothing.
template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) fail<std::decay_t<const Parts>...>(parts...);  // One for any length of literal.
}

}  // namespace retain::detail
