// The grids of attention's kernels, for the operator and for models. They never depend on what the
// caches hold, and no bit depends on them.
//
// A Queue has Recording's `launch`, `scratch` and `multiprocessors`.
#pragma once

#include "base/memory.hpp"
#include "cuda/attention/attention.hpp"

namespace retain::cuda::detail {

template <class Queue>
class AttentionLaunches {
 public:
  /// For the first `streams` of the call. It takes no more than `most_scratch` bytes.
  AttentionLaunches(Queue& queue, const gpu::AttentionCall& call, Index streams, Index most_scratch)
      : queue_(queue), call_(call), streams_(streams), most_scratch_(most_scratch) {}

  /// No stream has more tokens than `longest`.
  void append(Index longest) const {
    constexpr Index kHeadsPerWarp = 4;  // Fewer blocks are idle beside a long stream.
    const Index each = gpu::kAttentionWarps * (longest == 1 ? 1 : kHeadsPerWarp);
    gpu::AttentionCall call = call_;
    call.parts = parts_of(longest * call.cache.heads, each);
    queue_.launch(gpu::append_kernels().append, streams_ * call.parts, gpu::kAttentionThreads,
                  call);
  }

  /// For the streams of up to `longest` tokens. If some may be shorter, those that decode get the
  /// grid that suits them.
  void attend(Index longest, bool is_ragged) const {
    if (!is_ragged || longest == 1) return attend_between(1, longest);
    attend_between(1, 1);
    attend_between(2, longest);
  }

 private:
  /// About as many as a multiprocessor holds.
  static constexpr Index kBlocksToFill = 4;

  static int parts_of(Index count, Index each) {
    return static_cast<int>(retain::detail::divide_up(count, each));
  }

  void attend_between(Index least, Index most) const {
    const gpu::AttendKernels kernels = gpu::attend_kernels();
    gpu::AttentionCall call = call_;
    const Index queries = most * call.group;
    const bool are_few = queries <= gpu::kFewQueries;
    call.least_tokens = static_cast<int>(least);
    call.most_tokens = static_cast<int>(most);
    call.parts = parts_of(queries, are_few ? gpu::kFewQueries : gpu::kManyQueries);
    call.slices = parts_of(call.value_dim, gpu::kAttendColumns);
    const Index lanes = streams_ * call.cache.heads * call.slices;
    constexpr Index kQueryBytes = Index{gpu::kStrands} * gpu::kPartialBytes;
    const bool spreads = lanes * call.parts < kBlocksToFill * queue_.multiprocessors() &&
                         lanes * queries * kQueryBytes <= most_scratch_;
    call.spread = spreads ? gpu::kStrands : 1;
    if (spreads) call.partials = queue_.scratch(lanes * queries * kQueryBytes);
    queue_.launch(are_few ? kernels.few : kernels.many, lanes * call.parts * call.spread,
                  gpu::kAttentionThreads, call);
    if (!spreads) return;
    call.spread = 1;
    call.parts = parts_of(queries, gpu::kAttentionWarps);
    queue_.launch(kernels.join, lanes * call.parts, gpu::kAttentionThreads, call);
  }

  Queue& queue_;
  gpu::AttentionCall call_;
  Index streams_;
  Index most_scratch_;
};

}  // namespace retain::cuda::detail
