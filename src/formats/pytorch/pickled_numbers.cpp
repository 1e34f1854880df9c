#include "formats/pytorch/pickled_numbers.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <span>

namespace retain::detail {
namespace {

using Text = std::optional<std::string>;

constexpr int kMostListDepth = 8;
constexpr std::size_t kWidestNumber = 8;
/// Copying this many bytes counts as one number.
constexpr Index kBytesPerStep = 32;

template <class Number>
std::string shortest(Number number) {
  std::array<char, 32> digits = {};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr};
}

template <class Stored, class Shown = Stored>
std::string stored_number(const std::string& bytes) {
  Stored stored;
  std::memcpy(&stored, bytes.data(), sizeof stored);
  if constexpr (std::is_same_v<Stored, Float16>) {
    return shortest<Shown>(static_cast<float>(stored));
  } else {
    return shortest<Shown>(stored);
  }
}

bool is_call_of(const PickleValue& value, std::string_view module, std::string_view name,
                std::size_t arguments) {
  return value.kind == PickleValue::Kind::call && value.first->kind == PickleValue::Kind::global &&
         value.first->first->text.starts_with(module) && value.first->text == name &&
         value.second->items.size() >= arguments;
}

/// The bytes of a NumPy scalar or array, and their type.
class Elements {
 public:
  Elements(const PickleValue& dtype, const PickleValue& data, Index& budget) {
    if (!is_call_of(dtype, "numpy", "dtype", 1) || dtype.state == nullptr) return;
    // Protocol 2 has no bytes, so they are Latin-1 in a string of UTF-8.
    const bool is_encoded = is_call_of(data, "_codecs", "encode", 1);
    const std::string_view text = is_encoded ? data.second->items[0]->text : data.text;
    if (std::ssize(text) / kBytesPerStep > budget) return;
    budget -= std::ssize(text) / kBytesPerStep;
    for (std::size_t i = 0; i < text.size(); ++i) {
      const bool has_two = is_encoded && (text[i] & 0x80) != 0 && i + 1 < text.size();
      bytes_ += has_two ? static_cast<char>((text[i] & 3) << 6 | (text[i + 1] & 0x3F)) : text[i];
      i += has_two ? 1 : 0;
    }
    type_ = dtype.second->items[0]->text;
    is_big_endian_ = dtype.state->items.size() > 1 && dtype.state->items[1]->text == ">";
  }

  Text at(std::size_t index) const {
    if (type_.size() != 2 || type_[1] < '1' || type_[1] > '8') return std::nullopt;
    const auto width = static_cast<std::size_t>(type_[1] - '0');
    if (index >= bytes_.size() / width) return std::nullopt;
    std::string bytes = bytes_.substr(index * width, width);
    if (is_big_endian_) std::ranges::reverse(bytes);
    bytes.resize(kWidestNumber, type_[0] == 'i' && (bytes.back() & 0x80) != 0 ? '\xFF' : '\0');
    if (type_ == "f8") return stored_number<double>(bytes);
    if (type_ == "f4") return stored_number<float, double>(bytes);
    if (type_ == "f2") return stored_number<Float16, double>(bytes);
    if (type_[0] == 'i') return stored_number<std::int64_t>(bytes);
    if (type_[0] == 'u') return stored_number<std::uint64_t>(bytes);
    return std::nullopt;
  }

 private:
  std::string bytes_;
  std::string_view type_;
  bool is_big_endian_ = false;
};

template <class Item>
Text list_of(std::size_t count, Index& budget, const Item& item) {
  std::string text;
  for (std::size_t i = 0; i < count; ++i) {
    if (budget == 0) return std::nullopt;
    --budget;
    const Text one = item(i);
    if (!one) return std::nullopt;
    text += (i == 0 ? "" : ", ") + *one;
  }
  return "[" + text + "]";
}

/// In Fortran's order, `stride` is the product of the sizes before `shape`.
Text array_text(const Elements& elements, std::span<const PickleValue* const> shape,
                bool is_fortran, Index& budget, std::size_t index = 0, std::size_t stride = 1) {
  if (shape.empty()) return elements.at(index);
  if (shape.size() > kMostListDepth || shape[0]->integer > budget) return std::nullopt;
  const auto size = static_cast<std::size_t>(shape[0]->integer);
  return list_of(size, budget, [&](std::size_t i) {
    return array_text(elements, shape.subspan(1), is_fortran, budget,
                      is_fortran ? index + i * stride : index * size + i, stride * size);
  });
}

Text nested_text(const PickleValue& value, Index& budget, int depth) {
  if (value.kind == PickleValue::Kind::integer) return shortest(value.integer);
  if (value.kind == PickleValue::Kind::real) return shortest(value.real);
  if (value.kind == PickleValue::Kind::sequence && depth < kMostListDepth) {
    return list_of(value.items.size(), budget,
                   [&](std::size_t i) { return nested_text(*value.items[i], budget, depth + 1); });
  }
  if (is_call_of(value, "numpy", "scalar", 2)) {
    return Elements(*value.second->items[0], *value.second->items[1], budget).at(0);
  }
  const auto array = [&](const PickleValue& dtype, const PickleValue& data,
                         const PickleValue& shape, bool is_fortran) {
    return array_text(Elements(dtype, data, budget), shape.items, is_fortran, budget);
  };
  if (is_call_of(value, "numpy", "_frombuffer", 4)) {
    const auto& parts = value.second->items;
    return array(*parts[1], *parts[0], *parts[2], parts[3]->text == "F");
  }
  if (is_call_of(value, "numpy", "_reconstruct", 0) && value.state != nullptr &&
      value.state->items.size() == 5) {
    const auto& parts = value.state->items;
    return array(*parts[2], *parts[4], *parts[1], parts[3]->integer != 0);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> numbers_as_text(const PickleValue& value, Index& budget) {
  return nested_text(value, budget, 0);
}

}  // namespace retain::detail
