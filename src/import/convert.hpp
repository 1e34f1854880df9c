#pragma once

#include <string>

#include "model/model_data.hpp"
#include "retain/convert.hpp"

namespace retain::detail {

/// The Tensor::type that a matrix of these dimensions gets.
std::string matrix_type(WeightType weights, MatrixRole role, const Dims& dims);

/// Rows [first, first + count) of a matrix as a new one of that type. Throws Error on a weight that
/// a packing cannot hold.
Tensor convert_rows(Workers& workers, const Tensor& matrix, Index first, Index count,
                    const std::string& type);

}  // namespace retain::detail
