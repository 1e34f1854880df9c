#include "ops/model_kernels.hpp"

// cmake/Kernels.cmake lists the paths in RETAIN_PATHS.
#define RETAIN_PATH(name, base)                    \
  namespace retain::cpu::name {                    \
  extern const ProductKernels kProductKernels;     \
  extern const PointwiseKernels kPointwiseKernels; \
  }
RETAIN_PATHS
#undef RETAIN_PATH

namespace retain::detail {

const ModelKernels& model_kernels(const Engine& engine) {
#define RETAIN_PATH(name, base) \
  {cpu::base::kProductKernels, cpu::base::kPointwiseKernels, cpu::name::kQuantKernels},
  static constexpr ModelKernels kTable[] = {RETAIN_PATHS};
  return kTable[engine.kernel_set().index];
}

}  // namespace retain::detail
