#include "ops/rows/model_kernels.hpp"

#include "ops/attention/cache.hpp"

// cmake/Kernels.cmake lists the paths in RETAIN_PATHS.
#define RETAIN_PATH(name, base)                          \
  namespace retain::cpu::name {                          \
  extern const ProductKernels kProductKernels;           \
  extern const PointwiseKernels kPointwiseKernels;       \
  extern const AttentionKernels kNarrowAttentionKernels; \
  }
RETAIN_PATHS
#undef RETAIN_PATH

namespace retain::detail {

const ModelKernels& model_kernels(const Workers& workers) {
#define RETAIN_PATH(name, base)                                                        \
  {cpu::base::kProductKernels, cpu::base::kPointwiseKernels, cpu::name::kQuantKernels, \
   cpu::base::kNarrowAttentionKernels},
  static constexpr ModelKernels kTable[] = {RETAIN_PATHS};
  return kTable[workers.kernel_set().index];
}

const cpu::AttentionKernels& narrow_attention_kernels(const Workers& workers) {
  return model_kernels(workers).narrow_attention;
}

}  // namespace retain::detail
