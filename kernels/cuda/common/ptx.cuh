// All of the inline assembly.
#pragma once

#include <cstdint>

namespace retain::gpu {

/// Two 16-bit numbers, the first in the low half.
using Packed = std::uint32_t;

__device__ inline Packed pack_bf16(float first, float second) {
  Packed packed;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(second), "f"(first));
  return packed;
}

__device__ inline Packed pack_f16(float first, float second) {
  Packed packed;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(second), "f"(first));
  return packed;
}

__device__ inline float widen_f16(std::uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

/// 2ˣ, to about 2⁻²².
__device__ inline float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// Starts to copy 16 bytes to shared memory, or to write zeros there without reading `from`.
__device__ inline void copy_async(void* to, const void* from, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(wanted ? 16 : 0)
               : "memory");
}

// Stores to device memory without a branch, which the compiler would put round each.
__device__ inline void store_if(bool wanted, void* to, Packed x) {
  asm volatile("{ .reg .pred wanted; setp.ne.b32 wanted, %0, 0; @wanted st.global.b32 [%1], %2; }"
               :
               : "r"(int{wanted}), "l"(__cvta_generic_to_global(to)), "r"(x));
}

__device__ inline void store_if(bool wanted, void* to, float x, float y) {
  asm volatile(
      "{ .reg .pred wanted; setp.ne.b32 wanted, %0, 0; @wanted st.global.v2.f32 [%1], {%2, %3}; }"
      :
      : "r"(int{wanted}), "l"(__cvta_generic_to_global(to)), "f"(x), "f"(y));
}

/// Waits for this thread's copies. Other threads see them after a barrier.
__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// A warp's 16×16 bfloat16 operand: four 8×8 quarters, of which lane 4g + t holds row g, columns
/// 2t and 2t + 1.
struct Fragment {
  Packed quarter[4];
};

/// Lane 8i + r gives the address of row r of quarter i.
__device__ inline Fragment load_quarters(const void* row) {
  Fragment f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f.quarter[0]), "=r"(f.quarter[1]), "=r"(f.quarter[2]), "=r"(f.quarter[3])
               : "r"(shared_address(row))
               : "memory");
  return f;
}

/// The same, with each quarter transposed.
__device__ inline Fragment load_quarters_transposed(const void* row) {
  Fragment f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f.quarter[0]), "=r"(f.quarter[1]), "=r"(f.quarter[2]), "=r"(f.quarter[3])
               : "r"(shared_address(row))
               : "memory");
  return f;
}

/// sum[16×8] += a[16×16] · b[16×8]
__device__ inline void mma(float (&sum)[4], const Fragment& a, Packed b_top, Packed b_bottom) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a.quarter[0]), "r"(a.quarter[1]), "r"(a.quarter[2]), "r"(a.quarter[3]), "r"(b_top),
        "r"(b_bottom));
}

}  // namespace retain::gpu
