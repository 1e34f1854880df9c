// What each kernel file gives to the table. kernels.hpp says what the functions do.
#pragma once

#include "cpu/kernels.hpp"

namespace retain::cpu::RETAIN_ISA {

Index chunkwise_scratch(const HeadShape& shape);
void chunkwise(const Head& first, const Bundle& bundle, const ChunkSpan& span);
void fold(const Head& head, Index pending);

Index parallel_scratch(const HeadShape& shape);
void parallel(const Head& head);

Index recurrent_scratch(const HeadShape& shape);
void recurrent(const Head& head);

extern const AttentionKernels kAttentionKernels;

}  // namespace retain::cpu::RETAIN_ISA
