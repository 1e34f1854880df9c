// JSON text as nlohmann's tree, within limits and safe when memory runs out.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "retain/types.hpp"

namespace retain::detail {

/// nlohmann::json allocates as it destroys a container with something in it, and ends the process
/// if that fails. This empties its tree from the leaves up, which takes no memory.
struct JsonTree {
  JsonTree() = default;
  JsonTree(const JsonTree&) = delete;
  JsonTree& operator=(const JsonTree&) = delete;
  ~JsonTree();

  /// Also takes Python's NaN and Infinity, as strings. Throws Error, starting with `file`.
  void parse(std::string_view text, const std::string& file, Index most_values);

  nlohmann::json root;
};

/// Throws Error if `text` is too long, nests too deeply or has too many values. It only scans,
/// since each level and each value costs the parser far more than its bytes.
void require_json_within_limits(std::string_view text, const std::string& file, Index most_values);

}  // namespace retain::detail
