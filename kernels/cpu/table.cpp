#include "cpu/entry.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

Index max(Index a, Index b) { return a > b ? a : b; }

Index retention_scratch(const HeadShape& shape) {
  return kChunk * (2 * shape.padded_pairs + shape.gate_width) +
         max(chunkwise_scratch(shape), max(parallel_scratch(shape), recurrent_scratch(shape)));
}

}  // namespace

constinit const Kernels kKernels = {
    .retention_scratch = retention_scratch,
    .chunkwise = chunkwise,
    .fold = fold,
    .parallel = parallel,
    .recurrent = recurrent,
    .attention = kAttentionKernels,
};

}  // namespace retain::cpu::RETAIN_ISA
