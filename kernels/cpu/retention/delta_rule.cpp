#include "cpu/retention/delta_rule.hpp"

namespace retain::cpu::RETAIN_ISA {

HWY_NOINLINE void continue_sums(const HeadShape& shape, const Panels& sums, Index row,
                                const float* weights, const Panels& values, Index count) {
  for_each_strip<kRowVectors>(shape.padded_value_dim, [&]<int Vectors>(Index column) {
    Tile<1, Vectors> tile(row, column);
    tile.read_from(sums);
    tile.add_product({weights, 0, 1}, values, count);
    tile.write_to(sums);
  });
}

void correct_value(const HeadShape& shape, const Panels& recalled, Index row,
                   const float* key_scores, float beta, const Panels& values, Index j) {
  continue_sums(shape, recalled, row, key_scores, values, j);
  const Panels sums = recalled;
  const Panels target = values;
  for (Index column = 0, end = shape.padded_value_dim; column < end; column += kLanes) {
    float* value = target.at(j, column);
    store(splat(beta) * (load(value) - load(sums.at(row, column))), value);
  }
}

}  // namespace retain::cpu::RETAIN_ISA
