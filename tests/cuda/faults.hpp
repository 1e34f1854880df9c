#pragma once

namespace retain::test {

/// What is planted in a small kernel that computes out[16×8] = a[16×16] · bᵀ, with b [8×16], in
/// each of its two warps, the way that the real kernels do.
enum class Planted {
  nothing,
  missing_block_barrier,
  missing_warp_barrier,
  global_overrun,
  shared_overrun,
  short_wait,
  misaligned_access,
  divergent_barrier,
  swapped_operands,
  stray_atomic,
  unmodelled_instruction,
};

constexpr int kFaultThreads = 64;
constexpr int kFaultSharedBytes = 2 * (16 * 16 + 8 * 16) + 4 * 2 * 16 * 8;

/// Takes (const uint4* a_then_b, float* out), in bfloat16 and float32.
const void* kernel_with(Planted fault);

}  // namespace retain::test
