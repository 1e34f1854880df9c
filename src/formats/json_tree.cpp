#include "formats/json_tree.hpp"

#include <utility>
#include <vector>

#include "base/fail.hpp"
#include "formats/bytes.hpp"

namespace retain::detail {
namespace {

using nlohmann::json;

constexpr std::size_t kMostJsonBytes = std::size_t{100} << 20;
constexpr Index kMostJsonDepth = 64;
constexpr std::size_t kLongestComplaint = 180;

/// Calls `visit(index)` on each character outside the strings, until it returns false.
template <class Visit>
void for_each_unquoted(std::string_view text, const Visit& visit) {
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string && text[i] == '\\') ++i;
    if (!in_string && !visit(i)) return;
  }
}

/// Python writes these words for numbers that JSON lacks. As strings they do no harm under a key
/// that nobody reads, and are refused by name under any other.
std::string quote_non_finite(std::string_view text) {
  std::string quoted;
  std::size_t done = 0;
  for_each_unquoted(text, [&](std::size_t i) {
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (i < done || text[i] != word[0] || !text.substr(i).starts_with(word)) continue;
      quoted.append(text.substr(done, i - done)).append("\"").append(word).append("\"");
      done = i + word.size();
    }
    return true;
  });
  return quoted.append(text.substr(done));
}

void empty_from_leaves(json& value) noexcept {
  if (auto* array = value.get_ptr<json::array_t*>()) {
    for (json& element : *array) empty_from_leaves(element);
    array->clear();
  } else if (auto* object = value.get_ptr<json::object_t*>()) {
    for (auto& [key, member] : *object) empty_from_leaves(member);
    object->clear();
  }
}

/// Takes the parser's events. json::parse would itself destroy a tree that it cannot finish.
class TreeBuilder {
 public:
  TreeBuilder(json& root, const std::string& file, std::size_t size)
      : file_(file), size_(size), next_member_(&root) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(json::number_integer_t value) { return add(value); }
  bool number_unsigned(json::number_unsigned_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(json::binary_t& /*value*/) { return false; }
  bool start_object(std::size_t /*size*/) { return open(json::value_t::object); }
  bool start_array(std::size_t /*size*/) { return open(json::value_t::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  /// Of a key that comes twice, the later value counts.
  bool key(const std::string& name) {
    next_member_ = &(*open_.back())[name];
    empty_from_leaves(*next_member_);
    return true;
  }

  bool parse_error(std::size_t place, const std::string& /*token*/, const json::exception& error) {
    const std::string_view what = error.what();
    fail(file_, " is not valid JSON:", shorten(what.substr(what.find(']') + 1), kLongestComplaint),
         place > size_ ? kGetItAgain : "");
  }

 private:
  json& next() {
    const bool is_element = !open_.empty() && open_.back()->is_array();
    return is_element ? open_.back()->emplace_back() : *next_member_;
  }
  bool add(json value) {
    next() = std::move(value);
    return true;
  }
  bool open(json::value_t kind) {
    open_.push_back(&(next() = json(kind)));
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  const std::string& file_;
  std::size_t size_;  ///< Of the text.
  json* next_member_;
  std::vector<json*> open_;
};

}  // namespace

JsonTree::~JsonTree() { empty_from_leaves(root); }

void JsonTree::parse(std::string_view text, const std::string& file, Index most_values) {
  require_json_within_limits(text, file, most_values);
  const std::string standard = quote_non_finite(text);
  TreeBuilder builder(root, file, standard.size());
  json::sax_parse(standard, &builder);
}

void require_json_within_limits(std::string_view text, const std::string& file, Index most_values) {
  require(text.size() <= kMostJsonBytes, file, " has more than ", kMostJsonBytes >> 20,
          " MiB of JSON");
  Index depth = 0;
  Index values = 0;
  for_each_unquoted(text, [&](std::size_t i) {
    const bool opens = text[i] == '[' || text[i] == '{';
    if (opens) ++depth;
    if (text[i] == ']' || text[i] == '}') --depth;
    if (opens || text[i] == ',') ++values;
    return depth <= kMostJsonDepth && values <= most_values;
  });
  require(depth <= kMostJsonDepth, file, " nests more than ", kMostJsonDepth, " deep");
  require(values <= most_values, file, " has more than ", most_values, " JSON values");
}

}  // namespace retain::detail
