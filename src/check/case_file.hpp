// Cases from a file or at random, with options on top.
#pragma once

#include <filesystem>
#include <map>

#include "base/names.hpp"
#include "check/case.hpp"

namespace retain::detail {

/// Options, with the tensors that they name read in.
struct CaseSettings : CaseOptions {
  explicit CaseSettings(const CaseOptions& options);

  std::map<std::string, Tensor> arrays;

  // What files say of those tensors.
  std::optional<Axes> expected_axes = {};
  std::optional<std::uint64_t> state_position = {};
  std::optional<std::uint64_t> final_position = {};
  bool is_state_from_elsewhere = false;  ///< The initial state is the final one of another run.

  std::optional<Tensor> find(const std::string& name) const;
};

/// The resolved spec that the options give to that shape.
Spec make_spec(Shape shape, const CaseSettings& options, Gate gate = Gate::none,
               bool delta_rule = false);

/// Unless it `needs_values`, k stands in for a missing v.
Case load_case(const std::filesystem::path& path, const CaseOptions& overrides = {},
               bool needs_values = true);
Case random_case(const RandomCase& request, const CaseOptions& settings = {});

}  // namespace retain::detail
