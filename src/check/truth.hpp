#pragma once

#include <vector>

#include "check/runner.hpp"

namespace retain::detail {

/// A case's float64 results, and how far from them a right answer may be. truth.cpp derives the
/// tolerances. The case must outlive it.
class Truth {
 public:
  explicit Truth(const Case& inputs);

  /// The tokens whose outputs it has: all, or for long attention a few runs of them.
  const std::vector<Index>& rows() const { return rows_; }
  bool is_sampled() const { return std::ssize(rows_) < case_.tokens(); }
  const std::vector<double>& output() const { return output_; }  ///< [B, H, rows, Dv]
  const std::vector<double>& state() const { return state_; }
  /// The size that the entries would have if their terms did not cancel, where that can happen.
  double output_floor() const { return output_floor_; }
  double state_floor() const { return state_floor_; }
  /// That size for each row of the output, [B, H, T].
  std::vector<double> term_sizes() const;
  /// Why the state grows without bound, if it does. No float32 can follow it then.
  const std::optional<std::string>& runaway() const { return runaway_; }

  // Of a whole output, [B, H, T, Dv], and of a whole state.
  double output_error(const std::vector<float>& output) const;
  double state_error(const std::vector<float>& state) const;
  ErrorProfile profile(const std::string& name, const std::vector<float>& output) const;

  /// For float32 arithmetic in that form, with `feed` tokens in each call.
  double tolerance(Form form, Index feed = 0) const;
  double tolerance(const Runner& runner, Form form, Index feed = 0) const;

 private:
  std::vector<float> pick_rows(const std::vector<float>& output) const;
  double score_factor() const;
  double sixteen_bit_tolerance() const;

  const Case& case_;
  std::vector<Index> rows_;
  std::vector<double> output_;
  std::vector<double> row_energy_;
  std::vector<double> state_;
  double output_floor_ = 0;
  double state_floor_ = 0;
  double score_size_ = 0;
  std::optional<std::string> runaway_;
};

constexpr double kFloat32Tolerance = 1e-5;
constexpr double kTokensAtFloat32Tolerance = 4096;
constexpr double kFloat32Rounding = 0x1p-24;
/// Sums that end up below this have lost terms to the flushing of subnormals.
constexpr double kLeastSize = 0x1p-90;

/// Over how many tokens rounding can build up.
double memory_length(const Case& inputs);

/// Every token, if float64 scores against all earlier keys are affordable for them. Otherwise a few
/// runs of tokens, from the first to the last.
std::vector<Index> affordable_rows(const Case& inputs);

}  // namespace retain::detail
