// Gives a model's matrices another type, and writes the file of converted.hpp.
#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "base/names.hpp"
#include "model/model_data.hpp"
#include "text/tokenizer_files.hpp"

namespace retain::detail {

enum class WeightType { f32, bf16, q8, q4 };

constexpr auto kWeightTypes = std::to_array<Named<WeightType>>({{"f32", WeightType::f32},
                                                                {"bf16", WeightType::bf16},
                                                                {"q8", WeightType::q8},
                                                                {"q4", WeightType::q4}});

constexpr std::string_view name_of(WeightType weights) { return name_in(kWeightTypes, weights); }

/// The Tensor::type that a matrix of these dimensions gets.
std::string matrix_type(WeightType weights, MatrixRole role, const Dims& dims);

/// Rows [first, first + count) of a matrix as a new one of that type. Throws Error on a weight that
/// a packing cannot hold.
Tensor convert_rows(Workers& workers, const Tensor& matrix, Index first, Index count,
                    const std::string& type);

/// The model that write_converted would write.
ModelData convert_in_memory(Workers& workers, const ModelData& model, WeightType weights);

struct Conversion {
  WeightType weights;
  TokenizerFiles tokenizer_files = {};
  std::function<void(Index weights_done)> on_progress = [](Index) {};  ///< Since its last call.
};

/// Keeps one matrix resident at a time. The bytes depend on nothing but the model and the
/// conversion, and the file appears only when it is whole.
void write_converted(Workers& workers, const ModelData& model, const Conversion& conversion,
                     const std::filesystem::path& path);

}  // namespace retain::detail
