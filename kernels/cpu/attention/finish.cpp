// Joins the strands of each query, with μ the largest of their μ_s:
//
//     output = Σ_s e^(μ_s − μ) o_s / Σ_s e^(μ_s − μ) z_s
#include "cpu/attention/softmax.hpp"
#include "cpu/attention/steps.hpp"
#include "cpu/common/rows.hpp"

namespace retain::cpu::RETAIN_ISA {

void finish(const AttentionGroup& group, const QuerySpan& span) {
  Head head = group.rows;
  const HeadShape& shape = head.shape;
  Carver memory(head.scratch);
  RowMover mover(shape, memory);
  const Index queries = span.count * group.heads;
  const Strand first(shape, queries, span.sums, 0);
  const Index stride = Strand::floats(shape, queries);

  // Each μ_s gives way to its factor.
  for (float* maxima = first.maxima; maxima < first.maxima + queries; maxima += kLanes) {
    Vec largest = load(maxima);
    for (Index s = 1; s < kStrands; ++s) largest = hn::Max(largest, load(maxima + s * stride));
#pragma GCC unroll 1
    for (Index s = 0; s < kStrands; ++s) {
      store(weight_of(load(maxima + s * stride) - largest), maxima + s * stride);
    }
  }
  for (Index t = 0, query = 0; t < span.count; ++t) {
    for (Index h = 0; h < group.heads; ++h, ++query) {
      const auto join = [&](const float* parts) {
        Vec sum = zero();
        for (Index s = 0; s < kStrands; ++s) {
          sum = hn::MulAdd(splat(first.maxima[s * stride + query]), load(parts + s * stride), sum);
        }
        return sum;
      };
      const Vec total = splat(sum_lanes(join(first.totals + query * kPanel)));
      float* output = first.outputs + query * shape.padded_value_dim;
      for (Index c = 0; c < shape.value_dim; c += kLanes)
        store(join(output + c) / total, output + c);
      head.out.data = group.rows.out.data + h * group.out_stride;
      mover.store_outputs(head, span.first + t, 1, {output, 1});
    }
  }
}

}  // namespace retain::cpu::RETAIN_ISA
