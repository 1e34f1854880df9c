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

}  // namespace retain
