// Gives a model's matrices another type. It links from retain::model.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "retain/context.hpp"
#include "retain/model.hpp"

namespace retain {

enum class WeightType { f32, bf16, q8, q4 };

/// The file itself, or its bytes as an array for C and C++, which Model::load reads in place.
enum class ConvertFormat { safetensors, c_source, c_header };

struct ConvertOptions {
  WeightType weights = WeightType::f32;
  /// Copies it from where the model was loaded, and refuses one that cannot be read.
  bool keeps_tokenizer = true;
  std::optional<Index> keep = {};  ///< As in StreamOptions. It becomes the model's default.
  std::function<void(Index)> on_progress = {};  ///< Is told the weights done since its last call.
  /// Fits q8 and q4 to text that the model writes, with the result in memory. Otherwise each weight
  /// is rounded alone, and one matrix is resident at a time.
  bool calibrates = true;
  std::function<void(double)> on_calibration = {};  ///< Is told the share of it that is done.
  ConvertFormat format = ConvertFormat::safetensors;
  /// Of an array, whose size is SYMBOL_size. By default the file's name, made to end in "model".
  std::string symbol = {};
};

struct ConvertReport {
  Index bytes = 0;  ///< Of the file, or of its array.
  /// After calibration: the Kullback–Leibler divergence from the original's predictions, in nats
  /// for each of `held_out_tokens` that it was not fitted to.
  std::optional<double> divergence = {};
  Index held_out_tokens = 0;
  std::string why_plain = {};  ///< If the model could not be calibrated.
};

/// Writes the one file of docs/formats/model.md, which appears only when it is whole. No byte
/// depends on the threads. Throws Error on a weight that the type cannot hold.
RETAIN_API ConvertReport convert(Context& context, const Model& model,
                                 const std::filesystem::path& path, const ConvertOptions& options);
/// The model that such a file would hold without calibration, and without a tokenizer.
RETAIN_API Model convert(Context& context, const Model& model, WeightType weights);

/// Random weights in the shape of fla-hub/retnet-1.3B-100B. They mean nothing, and take the time
/// and memory that trained ones would.
RETAIN_API Model random_retnet(Context& context, WeightType weights);

}  // namespace retain
