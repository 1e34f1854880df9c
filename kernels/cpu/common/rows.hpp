// Moves tokens between the caller's arrays, of any type, stride and pair layout, and the float32
// layouts that the forms compute in.
#pragma once

#include "cpu/common/tile.hpp"

namespace retain::cpu::RETAIN_ISA {

template <class Byte>
HWY_INLINE bool is_dense_f32(const Rows<Byte>& rows) {
  return rows.dtype == DType::f32 && rows.channel_stride == sizeof(float);
}

class RowMover {
 public:
  RowMover(const HeadShape& shape, Carver& scratch)
      : widened_(scratch.take(4 * shape.padded_pairs + shape.padded_value_dim)),
        anchor_(scratch.take(2 * shape.padded_pairs)) {}

  /// Tokens [first, first + count) of q or k as planar rows, each pair turned to its position.
  void load_rotated(const Head& head, const InputRows& source, Index first, Index count,
                    float* planar);
  /// The same for both q and k, which share the work on the angles.
  void load_rotated(const Head& head, Index first, Index count, float* queries, float* keys);

  /// The same tokens of v, into rows [row, row + count) of `values`.
  void load_values(const Head& head, Index first, Index count, const Panels& values, Index row);

  /// The same tokens of g, in rows of HeadShape::gate_width.
  void load_gates(const Head& head, Index first, Index count, float* gates);
  static void load_betas(const Head& head, Index first, Index count, float* betas);

  /// Rows [0, count) of `sums`, times the scale, as the outputs of those tokens.
  void store_outputs(const Head& head, Index first, Index count, const Panels& sums);

 private:
  template <int Count>
  void rotate(const Head& head, const InputRows (&sources)[Count], Index first, Index count,
              float* const (&targets)[Count]);
  void move_anchor(const Head& head, std::uint64_t position);

  float* widened_;
  float* anchor_;                      ///< cos and sin of each pair's phase at `anchor_position_`
  std::uint64_t anchor_position_ = 1;  ///< None yet: an anchor is a multiple of kAnchor.
};

}  // namespace retain::cpu::RETAIN_ISA
