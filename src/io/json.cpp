#include "io/json.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "io/file.hpp"

namespace retain::detail {
namespace {

constexpr std::size_t kMostBytes = std::size_t{100} << 20;
constexpr int kMostJsonDepth = 64;
constexpr std::size_t kMostQuoted = 60;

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

/// Looks before parsing, since each level of nesting costs the parser far more than a byte.
bool nests_too_deeply(std::string_view text) {
  Index depth = 0;
  for_each_unquoted(text, [&](std::size_t i) {
    if (text[i] == '[' || text[i] == '{') ++depth;
    if (text[i] == ']' || text[i] == '}') --depth;
    return depth <= kMostJsonDepth;
  });
  return depth > kMostJsonDepth;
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

/// The null that stands for a key which is not there.
const nlohmann::json& missing() {
  static const nlohmann::json kNull;
  return kNull;
}

std::string shorten(std::string_view text, std::size_t most) {
  return text.size() <= most ? std::string(text) : concat(text.substr(0, most), "...");
}

}  // namespace

struct Json::Document {
  std::string file;
  nlohmann::json root;
};

Json::Json(std::shared_ptr<const Document> document, const nlohmann::json& value, std::string path)
    : document_(std::move(document)), value_(&value), path_(std::move(path)) {}

Json Json::load(const std::filesystem::path& path) {
  return parse(MappedFile(path).bytes(), path.native());
}

Json Json::parse(std::string_view text, const std::string& file) {
  require(describe_lookalike(text).empty(), file, " ", describe_lookalike(text));
  require(text.size() <= kMostBytes, file, " has more than ", kMostBytes >> 20, " MiB of JSON");
  require(!nests_too_deeply(text), file, " nests more than ", kMostJsonDepth, " deep");
  try {
    auto document = std::make_shared<const Document>(
        Document{file, nlohmann::json::parse(quote_non_finite(text))});
    require(document->root.is_object(), file, " holds a JSON ", document->root.type_name(),
            ", not an object");
    return {document, document->root, ""};
  } catch (const nlohmann::json::exception& error) {
    const std::string_view what = error.what();
    fail(file, " is not valid JSON:", shorten(what.substr(what.find(']') + 1), 3 * kMostQuoted));
  }
}

const std::string& Json::file() const { return document_->file; }

bool Json::is_null() const { return value_->is_null(); }
bool Json::is_array() const { return value_->is_array(); }
bool Json::is_string() const { return value_->is_string(); }
bool Json::has(const std::string& key) const { return value_->contains(key); }

Json Json::operator[](const std::string& key) const {
  if (!is_null() && !value_->is_object()) reject("but must be an object");
  const auto found = value_->find(key);
  return {document_, found != value_->end() ? *found : missing(),
          path_.empty() ? key : path_ + "." + key};
}

std::vector<Json> Json::elements() const {
  if (!is_null() && !is_array()) reject("but must be an array");
  std::vector<Json> elements;
  for (const nlohmann::json& element : *value_) {
    elements.push_back({document_, element, path_ + "[" + std::to_string(elements.size()) + "]"});
  }
  return elements;
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  if (!is_null() && !value_->is_object()) reject("but must be an object");
  std::vector<std::pair<std::string, Json>> members;
  for (const auto& member : value_->items()) {
    members.emplace_back(member.key(), (*this)[member.key()]);
  }
  return members;
}

bool Json::boolean(std::optional<bool> fallback) const {
  if (is_null() && fallback) return *fallback;
  if (*value_ == 0 || *value_ == 1) return *value_ == 1;
  if (!value_->is_boolean()) reject("but must be true or false");
  return value_->get<bool>();
}

double Json::number(std::optional<double> fallback) const {
  if (is_null() && fallback) return *fallback;
  if (!value_->is_number()) reject("but must be a number");
  return value_->get<double>();
}

Index Json::integer(Index least, Index most, std::optional<Index> fallback) const {
  if (is_null() && fallback) return *fallback;
  const double value = value_->is_number() ? value_->get<double>() : std::nan("");
  if (value != std::trunc(value) || value < static_cast<double>(least) ||
      value > static_cast<double>(most)) {
    reject(concat("but must be a whole number from ", least, " to ", most));
  }
  return static_cast<Index>(value);
}

std::optional<Index> Json::optional_integer(Index least, Index most) const {
  return is_null() ? std::nullopt : std::optional(integer(least, most));
}

std::string Json::string(std::optional<std::string_view> fallback) const {
  if (is_null() && fallback) return std::string(*fallback);
  if (!is_string()) reject("but must be a string");
  return value_->get<std::string>();
}

void Json::reject(std::string_view complaint) const {
  const std::string value =
      value_ == &missing() ? "missing" : shorten(value_->dump(-1, ' ', true), kMostQuoted);
  fail(document_->file, ": ", shorten(path_, 2 * kMostQuoted), " is ", value, ", ", complaint);
}

void Json::require_supported(bool is_supported) const {
  if (!is_supported) reject("which is not supported");
}

}  // namespace retain::detail
