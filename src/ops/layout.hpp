// Where the CPU kernels keep a number, for reading states and caches out and in.
#pragma once

#include "cpu/kernels.hpp"

namespace retain::detail {

/// Where [row, column] lies in a matrix in panels.
inline Index in_panels(Index rows, Index row, Index column) {
  return (column / cpu::kPanel * rows + row) * cpu::kPanel + column % cpu::kPanel;
}

}  // namespace retain::detail
