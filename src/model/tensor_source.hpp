#pragma once

#include <string>

#include "formats/tensor.hpp"
#include "ops/rows/quantize.hpp"

namespace retain::detail {

/// `gate` is for the few rows of a layer that choose g or β, and `frames` for the input and output
/// layers of a model of frames.
enum class MatrixRole { embedding, layer, gate, head, frames };

/// A matrix from take_matrix, as the kernels read it.
inline cpu::Weights weights_of(const Tensor& matrix) {
  return {matrix.bytes.data(), matrix.dtype().value_or(DType::f32), matrix.dims[0], matrix.dims[1],
          find_packing(matrix.type).value_or(Packing::dense)};
}

/// Supplies a model's tensors, under the names of our own dialect. Each is asked for once.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  /// Throws Error if there is no such tensor, or if it has other dimensions.
  virtual Tensor take(const std::string& name, const Dims& dims) = 0;

  /// The same for a weight matrix, which the kernels must be able to read in place.
  virtual Tensor take_matrix(const std::string& name, MatrixRole /*role*/, Index outputs,
                             Index inputs) {
    const Tensor matrix = take(name, {outputs, inputs});
    return find_packing(matrix.type) ? matrix : matrix.readable();
  }
};

}  // namespace retain::detail
