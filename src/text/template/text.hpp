#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/stage.hpp"
#include "text/template/budget.hpp"

namespace retain::detail::jinja {

enum class Origin : char { own, message };

/// A string that knows of each byte whether it came from a message.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::own) { append(bytes, origin); }

  std::string_view bytes() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  Origin origin(std::size_t place) const { return static_cast<Origin>(origins_[place]); }
  /// Those that came from messages, in order.
  std::vector<ByteRange> message_ranges() const;

  void append(std::string_view bytes, Origin origin = Origin::own);
  void append(const Text& other, ByteRange range);
  void append(const Text& other) { append(other, {0, other.size()}); }
  Text part(ByteRange range) const;

 private:
  void charge(std::size_t more);

  std::string bytes_;
  std::string origins_;  ///< One for each byte.
  Holding holding_;
};

}  // namespace retain::detail::jinja
