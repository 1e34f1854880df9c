#pragma once

#include <functional>

#include "check/case_file.hpp"
#include "check/checks.hpp"
#include "support/files.hpp"

namespace retain::test {

using detail::Case;
using detail::load_case;

inline fs::path a_case() { return test_data() / "golden/ops/ret_fla_gla_pairs_state.safetensors"; }

inline Case load_changed(const std::function<void(TensorFile&)>& change,
                         const CaseOptions& options = {}) {
  const ScratchFolder folder;
  TensorFile file = TensorFile::load(a_case());
  change(file);
  write_tensors(file, folder / "case");
  return load_case(folder / "case", options);
}

/// On the fastest code path alone.
inline Report check_quickly(const Case& inputs, const CheckOptions& options = {}) {
  detail::Runners runners({.backend = Backend::cpu, .threads = 1});
  runners.others.clear();
  return detail::check_case(inputs, runners, options);
}

inline std::vector<std::string> names_with(const Report& report, Verdict status) {
  std::vector<std::string> names;
  for (const Check& check : report.checks) {
    if (check.status == status) names.push_back(check.name);
  }
  return names;
}

inline std::vector<std::string> failures(const Case& inputs) {
  return names_with(check_quickly(inputs), Verdict::fail);
}

}  // namespace retain::test
