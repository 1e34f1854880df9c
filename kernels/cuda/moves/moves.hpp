// Copies of whole rows between a step's activations, its tables and the streams' own memory.
#pragma once

#include "cuda/kernels.hpp"

namespace retain::gpu {

struct RowMove {
  float* to;
  const float* from;
};

/// No row is both read and written. The grid is [moves, pieces].
struct MoveCall {
  const RowMove* moves;
  int width;
  int pieces;  ///< Of kMoveThreads floats, in a row.
};

constexpr int kMoveThreads = 256;

Entry move_rows_entry();

}  // namespace retain::gpu
