#include "text/template/text.hpp"

namespace retain::detail::jinja {

std::vector<ByteRange> Text::message_ranges() const {
  const auto next = [&](Origin origin, std::size_t from) {
    return std::min(origins_.find(static_cast<char>(origin), from), size());
  };
  std::vector<ByteRange> ranges;
  for (std::size_t begin = next(Origin::message, 0); begin < size();) {
    ranges.push_back({begin, next(Origin::own, begin)});
    begin = next(Origin::message, ranges.back().end);
  }
  return ranges;
}

void Text::append(std::string_view bytes, Origin origin) {
  charge(bytes.size());
  bytes_.append(bytes);
  origins_.append(bytes.size(), static_cast<char>(origin));
}

void Text::append(const Text& other, ByteRange range) {
  const std::size_t count = range.end - range.begin;
  charge(count);
  bytes_.append(other.bytes_, range.begin, count);
  origins_.append(other.origins_, range.begin, count);
}

Text Text::part(ByteRange range) const {
  Text result;
  result.append(*this, range);
  return result;
}

void Text::charge(std::size_t more) {
  spend_on_bytes(more);
  holding_.add(std::uint64_t{2} * more);
}

}  // namespace retain::detail::jinja
