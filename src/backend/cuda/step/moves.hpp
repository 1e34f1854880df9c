#pragma once

#include "backend/cuda/step/recording.hpp"
#include "base/memory.hpp"
#include "cuda/moves/moves.hpp"

namespace retain::cuda::detail {

/// Copies rows of `width` floats on the device. No row is both read and written.
inline void move_rows(Recording& step, std::span<const gpu::RowMove> moves, Index width) {
  const auto pieces = static_cast<int>(retain::detail::divide_up(width, gpu::kMoveThreads));
  step.launch(gpu::move_rows_entry(), std::ssize(moves) * pieces, gpu::kMoveThreads,
              gpu::MoveCall{step.table(moves), static_cast<int>(width), pieces});
}

}  // namespace retain::cuda::detail
