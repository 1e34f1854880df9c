// Views of Eigen's matrices, arrays, maps and blocks. Only this header needs Eigen, 3.4 or later.
#pragma once

#include <Eigen/Core>
#include <string>
#include <type_traits>

#include "retain/error.hpp"
#include "retain/view.hpp"

namespace retain {

/// Sees `matrix`, [tokens, heads · channels], as [heads, tokens, channels], and copies nothing. Any
/// storage order and strides will do, so pass `m.transpose()` if each token is a column. The
/// scalars are float, Eigen::bfloat16 or Eigen::half. It is a MutableView if `matrix` can be
/// written to. Throws Error unless `heads` divides the columns.
template <class Dense>
auto view_of(Dense&& matrix, Index heads = 1) {
  using Plain = std::remove_cvref_t<Dense>;
  using Scalar = std::remove_const_t<typename Plain::Scalar>;
  static_assert((Plain::Flags & Eigen::DirectAccessBit) != 0,
                "an expression has no memory to view; assign it to a matrix first");
  static_assert(
      std::is_lvalue_reference_v<Dense> || !std::is_base_of_v<Eigen::PlainObjectBase<Plain>, Plain>,
      "a view of a temporary matrix would dangle");
  static_assert(std::is_same_v<Scalar, float> || std::is_same_v<Scalar, Eigen::bfloat16> ||
                    std::is_same_v<Scalar, Eigen::half>,
                "the scalars must be float, Eigen::bfloat16 or Eigen::half");
  constexpr DType kType = std::is_same_v<Scalar, float>         ? DType::f32
                          : std::is_same_v<Scalar, Eigen::half> ? DType::f16
                                                                : DType::bf16;
  if (heads < 1 || matrix.cols() % heads != 0) {
    throw Error("view_of: heads is " + std::to_string(heads) + ", but must divide the " +
                std::to_string(matrix.cols()) + " columns of matrix");
  }
  const Index channels = matrix.cols() / heads;
  using Result = std::conditional_t<std::is_const_v<std::remove_pointer_t<decltype(matrix.data())>>,
                                    View, MutableView>;
  return Result(matrix.data(), kType, {heads, matrix.rows(), channels},
                {channels * matrix.colStride(), matrix.rowStride(), matrix.colStride()});
}

}  // namespace retain
