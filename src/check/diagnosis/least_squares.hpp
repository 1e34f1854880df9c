// Moves entries of a variant's tables until it is nearest to somebody's output.
#pragma once

#include <span>
#include <vector>

#include "check/diagnosis/sample.hpp"

namespace retain::detail {

enum class Table {
  theta,  ///< An entry for each pair, which all heads share
  gamma,  ///< For each head
  gate,   ///< A factor on g, for each head
  scale,
};

struct Entry {
  Table table;
  Index index = 0;
};

/// Some rows of a sample: `tokens` are its first.
struct FittedRows {
  const Mismatch& output;
  std::span<const Sample::Lane> lanes;
  std::span<const Index> tokens;

  /// Their values less the variant's, each in units of what is allowed in its row.
  std::vector<double> left_by(const Variant& variant) const;
  /// The mean square of that, over the mean square of their values in the same units.
  double share_left_by(const Variant& variant) const;
};

/// By Gauss and Newton's method, from `start`. A step that leaves more than `stalled` of the
/// squares is the last.
Variant fit_entries(const FittedRows& rows, Variant start, std::span<const Entry> entries,
                    double stalled);

}  // namespace retain::detail
