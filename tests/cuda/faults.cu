#include "cuda/common/ptx.cuh"
#include "faults.hpp"

namespace retain::test {

struct Shared {
  uint4 rows[24][2];  ///< Of a, then of b.
  float sums[2][16 * 8];
};
static_assert(sizeof(Shared) == kFaultSharedBytes);

template <Planted Fault>
__global__ void product(const uint4* inputs, float* out) {
  using P = Planted;
  extern __shared__ uint4 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const unsigned thread = threadIdx.x;
  const unsigned lane = thread % 32;

  if (thread < 48) {
    const char* from = reinterpret_cast<const char*>(inputs + thread);
    gpu::copy_async(memory + thread, from + (Fault == P::misaligned_access ? 8 : 0), true);
  }
  asm volatile("cp.async.commit_group;");
  asm volatile("cp.async.wait_group %0;" ::"n"(Fault == P::short_wait ? 1 : 0) : "memory");
  if (Fault == P::divergent_barrier ? thread < 40 : Fault != P::missing_block_barrier) {
    __syncthreads();
  }

  const gpu::Fragment a = gpu::load_quarters(&shared.rows[lane % 16][lane / 16]);
  const gpu::Fragment b = gpu::load_quarters(&shared.rows[16 + lane % 8][lane / 8 % 2]);
  const int top = Fault == P::swapped_operands ? 1 : 0;
  float sums[4] = {};
  gpu::mma(sums, a, b.quarter[top], b.quarter[1 - top]);
  if (Fault == P::unmodelled_instruction) asm volatile("nanosleep.u32 1;");

  volatile float* staged = shared.sums[thread / 32] + (Fault == P::shared_overrun ? 1 : 0);
  for (int i = 0; i < 4; ++i) staged[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = sums[i];
  if (Fault != P::missing_warp_barrier) __syncwarp();
  out += thread / 32 * 128 + (Fault == P::global_overrun ? 1 : 0);
  for (int i = 0; i < 4; ++i) out[i * 32 + lane] = staged[i * 32 + lane];
  if (Fault == P::stray_atomic) atomicOr(reinterpret_cast<unsigned*>(out) + 128 + lane, 1);
}

/// .ci/cuda looks at the machine code of this, in which ptxas must not have fused the two.
extern "C" __global__ void product_then_sum(float* x) {
  asm("{.reg .f32 p; mul.ftz.f32 p, %1, %2; add.ftz.f32 %0, p, %3;}"
      : "=f"(x[0])
      : "f"(x[1]), "f"(x[2]), "f"(x[3]));
}

template <int Index = 0>
const void* find_kernel(Planted fault) {
  constexpr auto kFault = static_cast<Planted>(Index);
  if constexpr (kFault != Planted::unmodelled_instruction) {
    if (fault != kFault) return find_kernel<Index + 1>(fault);
  }
  return reinterpret_cast<const void*>(product<kFault>);
}

const void* kernel_with(Planted fault) { return find_kernel(fault); }

}  // namespace retain::test
