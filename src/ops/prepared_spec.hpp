#pragma once

#include <cstdint>
#include <vector>

#include "base/memory.hpp"
#include "cpu/kernels.hpp"
#include "retain/spec.hpp"

namespace retain::detail {

/// A validated spec, and its tables as the kernels read them. Immutable.
class PreparedSpec {
 public:
  explicit PreparedSpec(const Spec& spec);

  /// About what one takes, with the spec that it keeps.
  static double bytes_for(const Shape& shape);

  const Spec& spec() const { return spec_; }
  const cpu::HeadShape& head_shape() const { return head_shape_; }
  cpu::HeadTables tables(Index head) const;

  /// Each run of so many heads has the same pending keys, and the same scores but for its gates.
  Index alike_heads() const { return alike_heads_; }

  /// Whether a state of one means the same to the other.
  bool shares_states_with(const PreparedSpec& other) const;

 private:
  void fill_tables(Index head, Index pair);

  Spec spec_;
  cpu::HeadShape head_shape_;
  Index alike_heads_;
  std::vector<std::uint64_t> theta_;
  AlignedFloats rotation_;
  AlignedFloats log_decay_;
  AlignedFloats power_;
  AlignedFloats power_m1_;
};

/// With interleaved pairs, and a scale of 1.
cpu::HeadShape head_shape_of(const Shape& shape, Gate gate = Gate::none);

}  // namespace retain::detail
