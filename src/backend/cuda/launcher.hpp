// From a caller's batch to a kernel and its grid.
#pragma once

#include <optional>

#include "backend/cuda/slots.hpp"

namespace retain::cuda::detail {

/// Kernels count a call's tokens and a cache's rows, and their sum, in 32 bits.
constexpr Index kMostTokens = 1'000'000'000;

inline int chunk_tokens(Form form) { return form == Form::recurrent ? 1 : gpu::kGridChunk; }
/// The wide one shares more of its work, unless it would leave multiprocessors idle.
gpu::Kernel fma_kernel(const gpu::Call& call, Index streams, int multiprocessors);
int threads_for(gpu::Kernel kernel, const gpu::Call& call);

class Launcher {
 public:
  /// Throws Error, naming `operation`, unless the batch, the slots and the operator fit one
  /// another.
  Launcher(const char* operation, Context& context, const ResidentOperator& resident,
           const Slots& slots, const Batch& batch);

  /// For retention. Throws Error unless the batch has just the gates that the spec asks for.
  void add_gates(const Spec& spec, const Batch& batch);

  bool has_work() const { return streams_ > 0 && call.tokens > 0; }

  /// Each is the fastest that the arrays in `call` allow.
  gpu::Kernel chunkwise_fma_kernel() const;
  std::optional<gpu::Kernel> chunkwise_mma_kernel() const;
  gpu::Kernel tiled_kernel() const;

  /// Sets the call's segments for `kernel`, and calls `launch` on this with each group of streams
  /// whose partials the scratch has room for.
  void cut_into_segments(gpu::Kernel kernel, void (*launch)(Launcher, gpu::Kernel));

  /// With `parts` blocks for each slice of each head, or else as many as the kernel's tokens need.
  void launch(gpu::Kernel kernel, int parts = 0);

  gpu::Call call;

 private:
  /// Whether the inputs have one type, and rows that can be read 16 bytes at a time.
  bool has_tidy_rows() const;
  gpu::Kernel by_key_dim(gpu::Kernel narrowest) const;
  Index blocks_per_part(gpu::Kernel kernel) const;

  const char* operation_;
  const ContextData& context_;
  Index streams_;
};

}  // namespace retain::cuda::detail
