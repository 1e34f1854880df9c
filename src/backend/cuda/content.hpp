// Between what a retention state means and how it lies on the device.
#pragma once

#include <algorithm>
#include <vector>

#include "cuda/kernels.hpp"
#include "ops/retention/packed_state.hpp"

namespace retain::cuda::detail {

using retain::detail::StateContent;

/// A copy on the host of a state's matrices, and of the rows of its log that are pending.
struct StateImage {
  /// Zeros. `call` describes the operator.
  StateImage(const gpu::Call& call, Index pending);
  /// `content` must fit the operator.
  StateImage(const gpu::Call& call, const StateContent& content);

  /// For a stream that stands at `position`.
  StateContent content(const gpu::Call& call, std::uint64_t position) const;

  std::vector<float> matrices, rows;
};

inline Index matrices_floats(const gpu::Call& call) { return call.heads * call.matrix_floats; }
inline Index row_floats(const gpu::Call& call) { return Index{call.heads} * call.record.floats; }

/// Calls `visit(place, done, count)` on the two runs that hold the last `rows` of a log, of which
/// the first `done` came before. All three are in floats.
template <class Visit>
void for_each_run(const gpu::Call& call, Index log_rows, Index next_row, Index rows,
                  const Visit& visit) {
  const Index floats = row_floats(call);
  const Index wrapped = std::max<Index>(rows - next_row, 0);
  if (wrapped > 0) visit((log_rows - wrapped) * floats, 0, wrapped * floats);
  if (rows > wrapped) {
    visit((next_row - rows + wrapped) * floats, wrapped * floats, (rows - wrapped) * floats);
  }
}

}  // namespace retain::cuda::detail
