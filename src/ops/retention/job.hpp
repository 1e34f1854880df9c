// A call of retention on one state, and how it falls onto the grid of chunks.
#pragma once

#include <algorithm>

#include "ops/retention/packed_state.hpp"
#include "retain/retention.hpp"

namespace retain::detail {

/// All that decides the bits of a call, beside its input.
struct Method {
  const cpu::Kernels* kernels = nullptr;
  Form form = Form::chunkwise;
  Index chunk_offset = 0;

  bool operator==(const Method&) const = default;
};

/// Tokens [first, first + tokens) of the views of `item`, to go into `state`.
struct RetentionJob {
  PackedState& state;
  const RetentionItem& item;
  Index first;
  Index tokens;
  /// For a job with one chunkwise fold: the state goes on in this one's floats, and leaves it its
  /// own as they were just before the fold.
  PackedState* spare = nullptr;
};

/// Cuts a job at the chunk grid, which is fixed in absolute positions. Returns how many tokens are
/// left pending.
template <class Visit>
Index for_each_span(const RetentionJob& job, Index chunk_offset, const Visit& visit) {
  Index pending = job.state.pending;
  for (Index first = 0; first < job.tokens;) {
    const auto on_grid =
        static_cast<Index>((job.state.position + first + chunk_offset) % cpu::kChunk);
    // More can be pending than the grid implies, if the state was last used with another offset.
    const Index room = cpu::kChunk - std::max(on_grid, pending);
    const Index count = std::min(room, job.tokens - first);
    visit(cpu::ChunkSpan{
        .first = first, .count = count, .pending = pending, .closes = count == room});
    pending = count == room ? 0 : pending + count;
    first += count;
  }
  return pending;
}

/// What a job of the chunkwise form will do to its state.
struct Folds {
  Folds(const Method& method, const RetentionJob& job) {
    pending = for_each_span(job, method.chunk_offset, [&](const cpu::ChunkSpan& span) {
      if (!span.closes) return;
      ++count;
      tokens = span.first + span.count;
    });
  }

  Index count = 0;
  Index tokens = 0;   ///< Of the job, up to the last fold.
  Index pending = 0;  ///< After the job.
};

}  // namespace retain::detail
