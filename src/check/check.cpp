// The public entry points for operators.
#include "retain/check.hpp"

#include "check/case_file.hpp"
#include "check/checks.hpp"

namespace retain {

using detail::Case;
using detail::check_case;
using detail::Runners;

Report check(const Retention& op, const CheckInput& input, const CheckOptions& options) {
  return check_case(Case::of(op.spec(), std::nullopt, input), Runners(options), options);
}

Report check(const Attention& op, const CheckInput& input, const CheckOptions& options) {
  return check_case(Case::of(op.spec(), op.options(), input), Runners(options), options);
}

Report check(const Retention& op, const RandomCheckInput& input, const CheckOptions& options) {
  return check_case(Case::of(op.spec(), std::nullopt, input), Runners(options), options);
}

Report check(const Attention& op, const RandomCheckInput& input, const CheckOptions& options) {
  return check_case(Case::of(op.spec(), op.options(), input), Runners(options), options);
}

Report check(const std::filesystem::path& case_file, const CheckOptions& options) {
  return check_case(detail::load_case(case_file), Runners(options), options);
}

Report check(const std::filesystem::path& case_file, const CaseOptions& overrides,
             const CheckOptions& options) {
  const Runners runners(options);
  const Case inputs = detail::load_case(case_file, overrides);
  Report report = check_case(inputs, runners, options);
  if (!inputs.expected) {
    report.notes.emplace_back(
        "No output of yours was judged: add it to the case as expected, or give --expected FILE.");
  }
  return report;
}

Report check(const RandomCase& request, const CaseOptions& settings, const CheckOptions& options) {
  const Runners runners(options);
  return check_case(detail::random_case(request, settings), runners, options);
}

}  // namespace retain
