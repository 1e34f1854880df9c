#include "formats/json.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "formats/bytes.hpp"
#include "formats/json_tree.hpp"
#include "formats/lookalike.hpp"

namespace retain::detail {
namespace {

constexpr std::size_t kMostQuoted = 60;

/// The null that stands for a key which is not there.
const nlohmann::json& missing() {
  static const nlohmann::json kNull;
  return kNull;
}

/// As JSON in ASCII. The small build does without nlohmann's writer, and so without escapes.
std::string text_of(const nlohmann::json& scalar) {
#if defined(RETAIN_SMALL)
  if (scalar.is_null()) return "null";
  if (const auto* truth = scalar.get_ptr<const bool*>()) return *truth ? "true" : "false";
  if (scalar.is_number()) return format_number(scalar.get<double>(), 'g', 15);
  std::string text = scalar.get_ref<const std::string&>();
  for (char& c : text) c = c >= ' ' && c <= '~' ? c : '?';
  return concat('"', text, '"');
#else
  return scalar.dump(-1, ' ', true, nlohmann::json::error_handler_t::ignore);
#endif
}

/// The same of any value, right for a little over `most` bytes. The whole could take far longer.
std::string start_of(const nlohmann::json& value, std::size_t most) {
  if (value.is_string()) return text_of(value.get_ref<const std::string&>().substr(0, most + 4));
  if (!value.is_structured()) return text_of(value);
  std::string text = value.is_array() ? "[" : "{";
  for (auto child = value.begin(); child != value.end() && text.size() <= most; ++child) {
    if (child != value.begin()) text += ',';
    if (value.is_object()) text += start_of(child.key(), most) + ':';
    text += start_of(*child, most);
  }
  return text + (value.is_array() ? ']' : '}');
}

/// The way from `from` down to `target`, as ".model.merges[7]". It is sought only for a message, so
/// that reading a value costs the same however long its path is.
std::optional<std::string> path_to(const nlohmann::json& from, const nlohmann::json* target) {
  if (&from == target) return "";
  if (!from.is_structured()) return std::nullopt;
  for (auto child = from.begin(); child != from.end(); ++child) {
    const std::optional<std::string> rest = path_to(*child, target);
    if (!rest) continue;
    return from.is_array() ? concat("[", child - from.begin(), "]", *rest)
                           : concat(".", child.key(), *rest);
  }
  return std::nullopt;
}

}  // namespace

struct Json::Document {
  std::string file;
  JsonTree tree;
};

Json::Json(std::shared_ptr<const Document> document, const nlohmann::json& nearest,
           std::string missing_path)
    : document_(std::move(document)),
      nearest_(&nearest),
      missing_path_(std::move(missing_path)),
      value_(missing_path_.empty() ? nearest_ : &missing()) {}

Json Json::load(const std::filesystem::path& path) {
  return parse(WholeFile(path).bytes(), path.native());
}

Json Json::parse(std::string_view text, const std::string& file, Index most_values) {
  refuse_lookalike(text, file);
  const auto document = std::make_shared<Document>();
  document->file = file;
  document->tree.parse(text, file, most_values);
  const nlohmann::json& root = document->tree.root;
  require(root.is_object(), file, " holds a JSON ", root.type_name(), ", not an object");
  return {document, root};
}

const std::string& Json::file() const { return document_->file; }

bool Json::is_null() const { return value_->is_null(); }
bool Json::is_array() const { return value_->is_array(); }
bool Json::is_string() const { return value_->is_string(); }
bool Json::is_infinity() const {
  const Json word = has("__float__") ? (*this)["__float__"] : *this;
  return word.is_string() && word.string() == "Infinity";
}
bool Json::has(const std::string& key) const { return value_->contains(key); }

Json Json::operator[](const std::string& key) const {
  if (!is_null() && !value_->is_object()) reject("but must be an object");
  const auto found = value_->find(key);
  if (found != value_->end()) return {document_, *found};
  return {document_, *nearest_, concat(missing_path_, ".", key)};
}

Json Json::operator[](const char* key) const { return (*this)[std::string(key)]; }

std::vector<Json> Json::elements() const {
  if (!is_null() && !is_array()) reject("but must be an array");
  std::vector<Json> elements;
  elements.reserve(value_->size());
  for (const nlohmann::json& element : *value_) elements.push_back({document_, element});
  return elements;
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  if (!is_null() && !value_->is_object()) reject("but must be an object");
  std::vector<std::pair<std::string, Json>> members;
  members.reserve(value_->size());
  for (auto member = value_->begin(); member != value_->end(); ++member) {
    members.emplace_back(member.key(), Json(document_, *member));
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
      value_ == &missing() ? "missing" : shorten(start_of(*value_, kMostQuoted), kMostQuoted);
  std::string path = path_to(document_->tree.root, nearest_).value_or("") + missing_path_;
  path.erase(0, 1);  // The first dot.
  fail(document_->file, ": ", shorten(path, 2 * kMostQuoted), " is ", value, ", ", complaint);
}

void Json::require_supported(bool is_supported) const {
  if (!is_supported) reject("which is not supported");
}

}  // namespace retain::detail
