// Cases as the command line gives them: from a file or at random, with flags on top.
#pragma once

#include <filesystem>
#include <map>

#include "base/names.hpp"
#include "check/case.hpp"

namespace retain::detail {

enum class Operator { retention, attention };
enum class Preset { xpos_retention, retnet, xpos, rope, alibi };

constexpr auto kOperators = std::to_array<Named<Operator>>(
    {{"retention", Operator::retention}, {"attention", Operator::attention}});
constexpr auto kPresets = std::to_array<Named<Preset>>({{"xpos-retention", Preset::xpos_retention},
                                                        {"retnet", Preset::retnet},
                                                        {"xpos", Preset::xpos},
                                                        {"rope", Preset::rope},
                                                        {"alibi", Preset::alibi}});
constexpr auto kAxes = std::to_array<Named<Axes>>({{"bhtd", Axes::bhtd}, {"bthd", Axes::bthd}});

/// Whatever is set here overrides the file.
struct CaseOptions {
  std::optional<Operator> op = {};
  std::optional<Preset> preset = {};
  std::optional<double> scale_base = {};
  std::optional<PairLayout> layout = {};
  std::optional<double> scale = {};
  std::optional<Index> rotary_dim = {};
  std::optional<Mask> mask = {};
  std::optional<Index> block = {};
  std::optional<Index> keep = {};
  std::optional<DType> dtype = {};  ///< q, k and v are rounded to it.
  std::optional<Axes> axes = {};
  bool needs_values = true;  ///< If not, k stands in for a missing v.
  std::optional<std::uint64_t> position = {};
  std::map<std::string, Tensor> tensors = {};

  // What files say of those tensors.
  std::optional<Axes> expected_axes = {};
  std::optional<std::uint64_t> state_position = {};
  std::optional<std::uint64_t> final_position = {};
  bool is_state_from_elsewhere = false;  ///< The initial state is the final one of another run.

  void add_number(const std::string& name, const std::string& label, double number);
  /// The file's tensor of that name, or its only one, or the one that `retain apply` writes.
  void add_file(const std::string& name, const std::filesystem::path& path);
  std::optional<Tensor> find(const std::string& name) const;
};

struct RandomCase {
  Shape shape;
  Index streams = 1;
  Index tokens = 0;
  std::uint64_t seed = 0;
};

/// The resolved spec that the options give to that shape.
Spec make_spec(Shape shape, const CaseOptions& options);

Case load_case(const std::filesystem::path& path, const CaseOptions& overrides = {});
/// Standard normal inputs.
Case random_case(const RandomCase& request, const CaseOptions& options = {});

}  // namespace retain::detail
