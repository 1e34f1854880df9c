#pragma once

#include <string>

#include "io/tensor.hpp"

namespace retain::detail {

enum class MatrixRole { embedding, layer, head };

/// Supplies a model's tensors, under the names of our own dialect. Each is asked for once.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  /// Throws Error if there is no such tensor, or if it has other dimensions.
  virtual Tensor take(const std::string& name, const Dims& dims) = 0;

  /// The same for a weight matrix, which the kernels must be able to read in place.
  virtual Tensor take_matrix(const std::string& name, MatrixRole /*role*/, Index outputs,
                             Index inputs) {
    return take(name, {outputs, inputs}).readable();
  }
};

}  // namespace retain::detail
