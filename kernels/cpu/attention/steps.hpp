// What attention's files give to its table. attention.hpp says what the functions do.
#pragma once

#include "cpu/attention/attention.hpp"

namespace retain::cpu::RETAIN_ISA {

Index append_scratch(const HeadShape& shape);
void append(const AttentionGroup& group, Index first, Index count);
void append_narrow(const AttentionGroup& group, Index first, Index count);

void finish(const AttentionGroup& group, const QuerySpan& span);

}  // namespace retain::cpu::RETAIN_ISA
