#include "core/code_paths.hpp"

#include <array>
#include <cstdlib>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "core/fail.hpp"

namespace retain {
namespace detail {
namespace {

constexpr const char* kVariable = "RETAIN_CODE_PATH";

#if defined(__x86_64__)

// Clang 14's __builtin_cpu_supports does not know F16C.
bool has_f16c() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}

/// Each condition lists what cmake/Kernels.cmake lets the compiler use.
auto detect() {
  __builtin_cpu_init();
  const bool sse4 = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
  const bool avx2 = sse4 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") && has_f16c();
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw");
  [[maybe_unused]] const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  // clang-format off
  return std::to_array<KernelSet>({
#ifndef RETAIN_WITHOUT_AVX512_VNNI
      {{"avx512_vnni", vnni}, &cpu::avx512::kKernels, &cpu::avx512_vnni::kQuantKernels},
#endif
#ifndef RETAIN_WITHOUT_AVX512
      {{"avx512", avx512}, &cpu::avx512::kKernels, &cpu::avx512::kQuantKernels},
#endif
#ifndef RETAIN_WITHOUT_AVX2
      {{"avx2", avx2}, &cpu::avx2::kKernels, &cpu::avx2::kQuantKernels},
#endif
#ifndef RETAIN_WITHOUT_SSE4
      {{"sse4", sse4}, &cpu::sse4::kKernels, &cpu::sse4::kQuantKernels},
#endif
  });
  // clang-format on
}

#elif defined(__wasm__)

/// An engine without SIMD refuses the whole module.
std::array<KernelSet, 1> detect() {
  return {{{{"wasm", true}, &cpu::wasm::kKernels, &cpu::wasm::kQuantKernels}}};
}

#else

auto detect() {
  [[maybe_unused]] const bool dotprod = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  // clang-format off
  return std::to_array<KernelSet>({
#ifndef RETAIN_WITHOUT_NEON_DOTPROD
      {{"neon_dotprod", dotprod}, &cpu::neon::kKernels, &cpu::neon_dotprod::kQuantKernels},
#endif
#ifndef RETAIN_WITHOUT_NEON
      {{"neon", true}, &cpu::neon::kKernels, &cpu::neon::kQuantKernels},
#endif
  });
  // clang-format on
}

#endif

const auto& kernel_sets() {
  static const auto sets = detect();
  return sets;
}

}  // namespace

const KernelSet& choose_kernels(std::string_view requested) {
  const char* forced = requested.empty() ? std::getenv(kVariable) : nullptr;
  const std::string_view name = forced != nullptr ? forced : requested;
  std::string supported;
  for (const KernelSet& set : kernel_sets()) {
    if (!set.path.supported) continue;
    if (name.empty() || name == set.path.name) return set;
    supported += concat(supported.empty() ? "" : ", ", set.path.name);
  }
  require(!supported.empty(), "this processor cannot run ", kernel_sets().back().path.name,
          ", the least that this build of retain needs");
  fail(forced != nullptr ? kVariable : "code_path", " is '", name, "', but this machine runs only ",
       supported);
}

}  // namespace detail

std::vector<CodePath> code_paths() {
  std::vector<CodePath> paths;
  for (const detail::KernelSet& set : detail::kernel_sets()) paths.push_back(set.path);
  return paths;
}

}  // namespace retain
