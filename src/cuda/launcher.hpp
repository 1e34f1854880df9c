// From a caller's batch to a kernel and its grid.
#pragma once

#include "cuda/slots.hpp"

namespace retain::cuda::detail {

/// Kernels count a call's tokens and a cache's rows, and their sum, in 32 bits.
constexpr Index kMostTokens = 1'000'000'000;

class Launcher {
 public:
  /// Throws Error, naming `operation`, unless the batch, the slots and the plan fit one another.
  Launcher(const char* operation, Context& context, const Plan& plan, const Slots& slots,
           const Batch& batch);

  bool has_work() const { return streams_ > 0 && call.tokens > 0; }

  /// Each is on tensor cores if the arrays in `call` allow it, and otherwise in float32.
  gpu::Kernel chunkwise_kernel() const;
  gpu::Kernel tiled_kernel() const;

  /// Into how many segments the chunkwise `kernel` should cut the tokens, to fill the device.
  int segments_for(gpu::Kernel kernel) const;

  /// With `parts` blocks for each slice of each head, or else as many as the kernel's tokens need.
  void launch(gpu::Kernel kernel, int parts = 0);

  gpu::Call call;

 private:
  bool suits_tensor_cores() const;
  gpu::Kernel by_key_dim(gpu::Kernel narrowest) const;
  Index blocks_per_part(gpu::Kernel kernel) const;

  const char* operation_;
  const ContextData& context_;
  Index streams_;
};

}  // namespace retain::cuda::detail
