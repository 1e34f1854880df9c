#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "retain/types.hpp"

namespace retain::detail::openai {

/// A parameter that is not read, and the values of it that leave the answer as it is.
struct UnusedParameter {
  static constexpr std::string_view kAnyValue = "*";

  std::string_view name;
  std::string_view harmless = {};  ///< A JSON list. Null and what is empty always are.
};

/// A value in a request. Whatever is wrong with it throws a Refusal that names it.
class Parameter {
 public:
  Parameter(const nlohmann::json& value, std::string path);

  const nlohmann::json& value() const { return *value_; }
  bool is_given() const { return !value_->is_null(); }

  /// A member that is missing reads as null.
  Parameter operator[](const char* name);
  Parameter element(std::size_t index) const;
  /// Refuses each member that has not been asked for, unless its value is harmless.
  void refuse_other_members(std::span<const UnusedParameter> unused) const;

  // These give nothing for null.
  std::optional<bool> boolean() const;
  std::optional<double> number(double least, double most) const;
  std::optional<Index> integer(Index least, Index most) const;

  const std::string& string() const;
  /// Of a list. More than `most` is a 413.
  std::size_t count(std::size_t most) const;

  /// The message is the parameter's name and then `complaint`.
  [[noreturn]] void refuse(std::string_view complaint, const char* code = "invalid_value",
                           int status = 400) const;
  [[noreturn]] void refuse_type(std::string_view wanted) const;

 private:
  Parameter member(const std::string& name, const nlohmann::json& value) const;

  const nlohmann::json* value_;
  std::string path_;
  std::set<std::string, std::less<>> asked_for_;
};

}  // namespace retain::detail::openai
