#pragma once

#include <string>

#include "formats/tensor.hpp"

namespace retain::detail {

constexpr std::size_t kMostAxes = 64;
constexpr Index kMostTensorBytes = Index{1} << 50;

/// The bytes that a tensor of this type and shape takes. Throws Error if either is past the limits.
Index checked_bytes(const Tensor& tensor);

/// A tensor whose element (i, j, …) lies i·strides[0] + j·strides[1] + … elements into its bytes.
class StridedTensor {
 public:
  /// Throws Error unless every element is within `stored.bytes`.
  StridedTensor(Tensor stored, Dims strides, bool is_big_endian = false);

  Index dense_bytes() const { return dense_bytes_; }
  /// In place if it is row-major and little-endian already, and otherwise a copy.
  Tensor dense() const;

 private:
  bool is_dense() const;
  std::string gather() const;

  Tensor stored_;
  Dims strides_;
  bool is_big_endian_;
  Index dense_bytes_;
};

}  // namespace retain::detail
