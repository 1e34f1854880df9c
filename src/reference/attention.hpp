// Softmax attention in float64, one query at a time.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "reference/retention.hpp"
#include "retain/attention.hpp"

namespace retain::reference {

struct AttentionResult {
  std::vector<double> output;  ///< [H, rows, Dv]
  /// [H, rows]: the squares of all the terms that were summed into each row.
  std::vector<double> output_energy = {};
  /// For each row, the size that its scores' terms have, weighted as the keys are; over the rows,
  /// the root mean square. An error in a score is a relative error in its weight.
  double score_size = 0;
};

/// The outputs of the tokens `rows`, or of all if that is empty. There is no initial matrix.
AttentionResult attention(const Spec& spec, const AttentionOptions& options, const Inputs& inputs,
                          std::span<const Index> rows = {});

/// The scores of textbook RoPE, [H, T, T], zero where n > m: interleaved pairs as complex numbers,
/// θ_i = 10000^(−2i/Dk), positions from 0 and a scale of 1/√Dk. It knows nothing of Spec.
std::vector<double> plain_rope_scores(const View& q, const View& k);

/// How many keys before its own the mask shows to the query at `position`, at most, without the
/// kept ones.
std::uint64_t lookback(const AttentionOptions& options, std::uint64_t position);

}  // namespace retain::reference
