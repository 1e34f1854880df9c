#include "ops/rows/model_kernels.hpp"

// cmake/Kernels.cmake lists the paths in RETAIN_PATHS.
#define RETAIN_PATH(name, base)                    \
  namespace retain::cpu::name {                    \
  extern const ProductKernels kProductKernels;     \
  extern const PointwiseKernels kPointwiseKernels; \
  }
RETAIN_PATHS
#undef RETAIN_PATH

namespace retain::detail {

const ModelKernels& model_kernels(const Workers& workers) {
#define RETAIN_PATH(name, base) \
  {cpu::base::kProductKernels, cpu::base::kPointwiseKernels, cpu::name::kQuantKernels},
  static constexpr ModelKernels kTable[] = {RETAIN_PATHS};
  return kTable[workers.kernel_set().index];
}

}  // namespace retain::detail
