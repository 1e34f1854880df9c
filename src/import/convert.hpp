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
/// The same for all its rows, of which only a few are widened at a time.
Tensor convert_matrix(Workers& workers, const Tensor& matrix, const std::string& type);

bool has_packing(const ModelData& model, Packing packing);

/// Writes the file, and returns its size. Once all else is known to be in order, `prepare` may
/// replace the model's matrices and tensors.
Index write_converted(Context& context, const Model& model, const std::filesystem::path& path,
                      const ConvertOptions& options,
                      const std::function<void(ModelData&)>& prepare);

}  // namespace retain::detail
