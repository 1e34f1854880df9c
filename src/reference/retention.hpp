// Retention in float64, written for plainness. It shares no arithmetic with the kernels, which are
// all held to it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "retain/retention.hpp"

namespace retain::reference {

/// One stream's inputs, as Retention::run takes them.
struct Inputs {
  View q, k, v;
  std::uint64_t position = 0;
  std::span<const float> initial_matrix = {};  ///< [H, Dk, Dv], or empty for zeros
  Gates gates = {};
};

struct Result {
  std::vector<double> output;  ///< [H, T, Dv]
  std::vector<double> matrix;  ///< [H, Dk, Dv]
  /// The squares of all the terms that were summed into each. Where terms cancel, rounding goes by
  /// these and not by the result.
  std::vector<double> output_energy = {};  ///< [H, T]
  double matrix_energy = 0;
};

/// By the recurrence, in time linear in T.
Result retention(const Spec& spec, const Inputs& inputs);

/// The definition: score(m, n) as [H, T, T], zero where n > m. It uses the offset m − n alone,
/// and so no gate.
std::vector<double> scores(const Spec& spec, const View& q, const View& k);

}  // namespace retain::reference
