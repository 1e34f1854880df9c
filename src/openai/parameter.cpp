#include "openai/parameter.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "formats/bytes.hpp"
#include "openai/refusal.hpp"

namespace retain::detail::openai {
namespace {

constexpr std::size_t kLongestName = 64;

bool is_blank(const nlohmann::json& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

bool is_harmless(const nlohmann::json& value, std::string_view harmless) {
  if (harmless == UnusedParameter::kAnyValue) return true;
  if (harmless.empty()) return false;
  const nlohmann::json values = nlohmann::json::parse(harmless);
  return std::find(values.begin(), values.end(), value) != values.end();
}

}  // namespace

Parameter::Parameter(const nlohmann::json& value, std::string path)
    : value_(&value), path_(std::move(path)) {}

Parameter Parameter::member(const std::string& name, const nlohmann::json& value) const {
  return {value, concat(path_, path_.empty() ? "" : ".", shorten(name, kLongestName))};
}

Parameter Parameter::operator[](const char* name) {
  static const nlohmann::json kMissing;
  if (is_given() && !value_->is_object()) refuse_type("an object");
  asked_for_.insert(name);
  const auto found = value_->find(name);
  return member(name, found == value_->end() ? kMissing : *found);
}

Parameter Parameter::element(std::size_t index) const {
  return {value_->at(index), concat(path_, "[", index, "]")};
}

void Parameter::refuse_other_members(std::span<const UnusedParameter> unused) const {
  for (auto item = value_->begin(); item != value_->end(); ++item) {
    if (asked_for_.contains(item.key()) || is_blank(*item)) continue;
    const auto known = std::ranges::find(unused, item.key(), &UnusedParameter::name);
    if (known == unused.end()) {
      member(item.key(), *item).refuse("is not a parameter of this API", "unknown_parameter");
    }
    if (is_harmless(*item, known->harmless)) continue;
    member(item.key(), *item)
        .refuse("is not supported, and would change the answer", "unsupported_parameter");
  }
}

std::optional<bool> Parameter::boolean() const {
  if (!is_given()) return std::nullopt;
  if (!value_->is_boolean()) refuse_type("true or false");
  return value_->get<bool>();
}

std::optional<double> Parameter::number(double least, double most) const {
  if (!is_given()) return std::nullopt;
  if (!value_->is_number()) refuse_type("a number");
  const auto given = value_->get<double>();
  if (given < least || given > most) {
    refuse(concat("must be from ", least, " to ", most, ", not ", value_->dump()));
  }
  return given;
}

std::optional<Index> Parameter::integer(Index least, Index most) const {
  if (!is_given()) return std::nullopt;
  if (!value_->is_number()) refuse_type("a whole number");
  const auto given = value_->get<double>();
  if (given != std::trunc(given) || given < static_cast<double>(least) ||
      given > static_cast<double>(most)) {
    refuse(concat("must be a whole number from ", least, " to ", most, ", not ", value_->dump()));
  }
  return static_cast<Index>(given);
}

const std::string& Parameter::string() const {
  if (!value_->is_string()) refuse_type("a string");
  return value_->get_ref<const std::string&>();
}

std::size_t Parameter::count(std::size_t most) const {
  if (!value_->is_array()) refuse_type("a list");
  if (value_->size() > most) {
    refuse(concat("has ", value_->size(), " items, and may have ", most), "array_above_max_length",
           413);
  }
  return value_->size();
}

void Parameter::refuse(std::string_view complaint, const char* code, int status) const {
  throw Refusal(status, concat("'", path_, "' ", complaint), path_, code);
}

void Parameter::refuse_type(std::string_view wanted) const {
  if (!is_given()) refuse(concat("is missing; give ", wanted), "missing_required_parameter");
  refuse(concat("must be ", wanted, ", not a JSON ", value_->type_name()), "invalid_type");
}

}  // namespace retain::detail::openai
