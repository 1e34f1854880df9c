// Where the CPU kernels keep a number, for reading states and caches out and in.
#pragma once

#include "cpu/kernels.hpp"

namespace retain::detail {

/// Where [row, column] lies in a matrix in panels.
inline Index in_panels(Index rows, Index row, Index column) {
  return (column / cpu::kPanel * rows + row) * cpu::kPanel + column % cpu::kPanel;
}

/// The caller's channel for the first (0) or second (1) half of a pair.
inline Index channel_of(const cpu::HeadShape& shape, Index pair, Index half) {
  return pair < shape.split_pairs ? pair + half * shape.split_pairs : 2 * pair + half;
}

}  // namespace retain::detail
