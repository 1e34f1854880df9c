// Writes compact JSON with sorted keys, as text. A tree could not be destroyed once memory has run
// out: see JsonTree.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/fail.hpp"

namespace retain::detail {

/// Keys, and their values as JSON.
using JsonMembers = std::map<std::string, std::string>;

/// Of a number, a truth value, or any bytes as a string.
template <class Scalar>
std::string json_text(const Scalar& value) {
  return nlohmann::json(value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

inline std::string json_text(const JsonMembers& members) {
  std::string text;
  for (const auto& [key, value] : members) {
    text += concat(text.empty() ? "" : ",", json_text(key), ":", value);
  }
  return concat("{", text, "}");
}

template <class Element>
std::string json_text(const std::vector<Element>& elements) {
  std::string text;
  for (const Element& element : elements)
    text += concat(text.empty() ? "" : ",", json_text(element));
  return concat("[", text, "]");
}

}  // namespace retain::detail
