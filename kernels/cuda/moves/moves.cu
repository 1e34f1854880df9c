#include "cuda/moves/moves.hpp"

namespace retain::gpu {

__global__ void __launch_bounds__(kMoveThreads) move_rows(const MoveCall call) {
  const RowMove move = call.moves[blockIdx.x / call.pieces];
  const int channel = blockIdx.x % call.pieces * kMoveThreads + threadIdx.x;
  if (channel < call.width) move.to[channel] = move.from[channel];
}

Entry move_rows_entry() { return {reinterpret_cast<const void*>(move_rows), 0}; }

}  // namespace retain::gpu
