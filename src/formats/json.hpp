#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "retain/types.hpp"

namespace retain::detail {

/// A place in a JSON document, which knows its file and its path for the sake of error messages.
/// A missing key reads as null, and null takes the default, as in Hugging Face's own files.
class Json {
 public:
  /// A tensor takes about ten, in a header.
  static constexpr Index kMostValues = Index{1} << 21;

  /// Both require an object at the top.
  static Json load(const std::filesystem::path& path);
  static Json parse(std::string_view text, const std::string& file,
                    Index most_values = kMostValues);

  const std::string& file() const;

  bool is_null() const;
  bool is_array() const;
  bool is_string() const;
  /// As Python writes it, or as transformers does: Infinity, or {"__float__": "Infinity"}.
  bool is_infinity() const;
  bool has(const std::string& key) const;

  Json operator[](const std::string& key) const;
  Json operator[](const char* key) const;  ///< Spares each caller the code for a string.
  /// Null has none of either.
  std::vector<Json> elements() const;
  std::vector<std::pair<std::string, Json>> members() const;

  // Each throws Error on another type, and on null if there is no default. 2.0 will do for 2,
  // and 0 and 1 for false and true.
  bool boolean(std::optional<bool> fallback = {}) const;
  double number(std::optional<double> fallback = {}) const;
  Index integer(Index least, Index most, std::optional<Index> fallback = {}) const;
  std::optional<Index> optional_integer(Index least, Index most) const;
  std::string string(std::optional<std::string_view> fallback = {}) const;

  /// Throws "FILE: PATH is VALUE, `complaint`".
  [[noreturn]] void reject(std::string_view complaint) const;
  /// Rejects the value unless `is_supported`.
  void require_supported(bool is_supported) const;

 private:
  struct Document;
  Json(std::shared_ptr<const Document> document, const nlohmann::json& nearest,
       std::string missing_path = {});

  std::shared_ptr<const Document> document_;
  const nlohmann::json*
      nearest_;               ///< The value, or if it is missing the last one on the way to it.
  std::string missing_path_;  ///< From there on.
  const nlohmann::json* value_;
};

}  // namespace retain::detail
