#pragma once

#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "check/case.hpp"

namespace retain::detail {

constexpr std::array<std::pair<std::string_view, Form>, 3> kForms = {
    {{"parallel", Form::parallel}, {"chunkwise", Form::chunkwise}, {"recurrent", Form::recurrent}}};

struct Check {
  std::string name;
  std::string against;
  double error;
  double tolerance;

  bool passed() const { return error <= tolerance; }
};

struct CheckOptions {
  std::optional<Form> form = {};  ///< All three by default.
  Index feed = 0;                 ///< As in CaseRun::run.
};

/// Holds each form to the float64 reference and to the others, and the case's expected results to
/// the reference. docs/mathematics.md derives the tolerances.
std::vector<Check> check(Context& context, const Case& inputs, const CheckOptions& options = {});

}  // namespace retain::detail
