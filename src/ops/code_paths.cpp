#include "ops/code_paths.hpp"

#include <array>
#include <cstdlib>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "base/fail.hpp"

namespace retain {
namespace detail {
namespace {

constexpr const char* kVariable = "RETAIN_CODE_PATH";

// cmake/Kernels.cmake lists the paths in RETAIN_PATHS. `detect` has a condition of each one's name.
#define RETAIN_PATH(name, base) {{#name, name}, &cpu::base::kKernels},

#if defined(__x86_64__)

// Clang 14's __builtin_cpu_supports knows neither of these.
bool has_f16c() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}

bool has_avx_vnni() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & bit_AVXVNNI) != 0;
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
  [[maybe_unused]] const bool scalar = avx2;
  [[maybe_unused]] const bool avx_vnni = avx2 && has_avx_vnni();
  [[maybe_unused]] const bool avx512_vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  return std::to_array<KernelSet>({RETAIN_PATHS});
}

#elif defined(RETAIN_BARE_METAL)

auto detect() {
  const bool scalar = true;
  return std::to_array<KernelSet>({RETAIN_PATHS});
}

#elif defined(__wasm__)

/// An engine without SIMD refuses the whole module.
auto detect() {
  const bool wasm = true;
  return std::to_array<KernelSet>({RETAIN_PATHS});
}

#else

/// HWCAP2_I8MM, which older C libraries do not name.
constexpr unsigned long kHasI8mm = 1UL << 13;

auto detect() {
  [[maybe_unused]] const bool neon = true;
  [[maybe_unused]] const bool neon_dotprod = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  [[maybe_unused]] const bool neon_i8mm = neon_dotprod && (getauxval(AT_HWCAP2) & kHasI8mm) != 0;
  return std::to_array<KernelSet>({RETAIN_PATHS});
}

#endif

const auto& kernel_sets() {
  static const auto sets = [] {
    auto found = detect();
    for (std::size_t i = 0; i < found.size(); ++i) found[i].index = i;
    return found;
  }();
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
