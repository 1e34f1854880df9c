#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace retain::detail {

/// While it lives, this thread flushes subnormals, rounds to nearest and traps on nothing. A
/// decaying state passes through the subnormals, which cost many times what other numbers do.
class KernelFloatMode {
 public:
  KernelFloatMode() : saved_(read()) { write(kMode); }
  ~KernelFloatMode() { write(saved_); }
  KernelFloatMode(const KernelFloatMode&) = delete;
  KernelFloatMode& operator=(const KernelFloatMode&) = delete;

 private:
#if defined(__x86_64__)
  /// MXCSR: flush to zero, subnormal inputs are zero, every exception masked.
  static constexpr std::uint64_t kMode = 0x8000 | 0x0040 | 0x1F80;
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  /// FPCR: flush to zero.
  static constexpr std::uint64_t kMode = 1U << 24;
  static std::uint64_t read() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#elif defined(__arm__) && defined(__ARM_FP)
  /// FPSCR: flush to zero.
  static constexpr std::uint64_t kMode = 1U << 24;
  static std::uint64_t read() {
    std::uint32_t mode = 0;
    asm volatile("vmrs %0, fpscr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) {
    asm volatile("vmsr fpscr, %0" : : "r"(static_cast<std::uint32_t>(mode)) : "memory");
  }
#elif defined(__wasm__)
  /// There are no modes, so the kernels flush the matrix as they write it.
  static constexpr std::uint64_t kMode = 0;
  static std::uint64_t read() { return kMode; }
  static void write(std::uint64_t) {}
#else
#error "retain runs on x86-64, AArch64, WebAssembly and a Cortex-M with an FPU"
#endif

  std::uint64_t saved_;
};

}  // namespace retain::detail
