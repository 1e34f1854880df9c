// How tensor cores share out a long stream. Its own length decides, and never the batch, since the
// cuts show in its bits.
#pragma once

#include "cuda/common/work.cuh"

namespace retain::gpu {

__device__ inline bool is_for_tensor_cores(const Work& work) {
  return !work.is_idle() && work.tokens > work.call.most_fma_tokens;
}

/// The tokens that a block takes its matrix through.
struct Segment {
  /// What the block leaves behind.
  struct Ending {
    /// The whole block calls it last.
    __device__ void advance(const Call& call) const {
      if (call.pass != Pass::partial && is_last_to_arrive(call, *clock)) clock->position = position;
    }

    float* matrix;
    Clock* clock;
    std::uint64_t position;
  };

  /// Of each but the stream's last.
  __device__ static int length(const Work& work) {
    return max(kLeastSegment, ((work.tokens - 1) / work.call.most_segments / kChunk + 1) * kChunk);
  }
  __device__ static float* partial(const Work& work, int segment) {
    const Call& call = work.call;
    const Index head = Index{work.stream - call.first_stream} * call.heads + work.head;
    return call.partials + (head * call.segments + segment) * call.matrix_floats;
  }
  /// If not, the block returns at once. One that is past its stream's end still counts as arrived.
  __device__ static bool has_work(const Work& work) {
    return is_for_tensor_cores(work) &&
           (work.call.pass != Pass::partial || (work.part + 1) * length(work) < work.tokens);
  }

  __device__ explicit Segment(const Work& work)
      : begin(min(work.part * length(work), work.tokens)),
        end(begin + min(length(work), work.tokens - begin)),
        position(work.clock().position),
        source(work.matrix()),
        ending{work.matrix(), &work.clock(), position + work.tokens} {
    if (work.call.pass == Pass::partial) {
      source = nullptr;
      ending.matrix = partial(work, work.part + 1);
    } else if (work.call.pass == Pass::segments) {
      source = begin < end ? partial(work, work.part) : nullptr;
      if (begin == end || end < work.tokens) ending.matrix = partial(work, work.part);
    }
  }

  int begin, end;
  std::uint64_t position;  ///< Of the call's token 0.
  const float* source;     ///< Null for zeros.
  Ending ending;
};

}  // namespace retain::gpu
