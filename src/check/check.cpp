// The public entry points for operators.
#include "retain/check.hpp"

#include "check/case_file.hpp"
#include "check/checks.hpp"

namespace retain {

using detail::Case;
using detail::check_case;
using detail::Runners;

Report check(const Retention& op, const Sample& sample, const CheckOptions& options) {
  return check_case(Case::of(op.spec(), std::nullopt, sample), Runners(options), options);
}

Report check(const Attention& op, const Sample& sample, const CheckOptions& options) {
  return check_case(Case::of(op.spec(), op.options(), sample), Runners(options), options);
}

Report check(const Retention& op, const RandomSample& sample, const CheckOptions& options) {
  return check_case(Case::of(op.spec(), std::nullopt, sample), Runners(options), options);
}

Report check(const Attention& op, const RandomSample& sample, const CheckOptions& options) {
  return check_case(Case::of(op.spec(), op.options(), sample), Runners(options), options);
}

Report check(const std::filesystem::path& case_file, const CheckOptions& options) {
  return check_case(detail::load_case(case_file), Runners(options), options);
}

}  // namespace retain
