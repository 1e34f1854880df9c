// The delta rule's triangular solve, a row at a time, so that it has one order of summation.
#pragma once

#include "cpu/common/tile.hpp"

namespace retain::cpu::RETAIN_ISA {

/// One token has a single row of sums, which must be this wide to hide the FMA's latency.
constexpr int kRowVectors = 8;

/// sums[row] += Σ_{n < count} weights[n] · values[n], as a tile that held those sums would go on.
void continue_sums(const HeadShape& shape, const Panels& sums, Index row, const float* weights,
                   const Panels& values, Index count);

/// Turns v_j into u_j = β (v_j − S′ᵀ k_j), where values[n] is u_n for n < j, and
///
///     S′ᵀ k_j = recalled[row] + Σ_{n < j} key_scores[n] · u_n
void correct_value(const HeadShape& shape, const Panels& recalled, Index row,
                   const float* key_scores, float beta, const Panels& values, Index j);

}  // namespace retain::cpu::RETAIN_ISA
