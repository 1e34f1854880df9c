// Gives a model's matrices another type. It links from retain::model.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "retain/context.hpp"
#include "retain/model.hpp"

namespace retain {

enum class WeightType { f32, bf16, q8, q4 };

struct ConvertOptions {
  WeightType weights = WeightType::f32;
  /// Copies it from where the model was loaded, and refuses one that cannot be read.
  bool keeps_tokenizer = true;
  std::optional<Index> keep = {};  ///< As in StreamOptions. It becomes the model's default.
  std::function<void(Index)> on_progress = {};  ///< Is told the weights done since its last call.
};

/// Writes the one file of docs/formats/model.md, with one matrix resident at a time. The file
/// appears only when it is whole. Throws Error on a weight that the type cannot hold.
RETAIN_API void convert(Context& context, const Model& model, const std::filesystem::path& path,
                        const ConvertOptions& options);
/// The model that such a file would hold, without a tokenizer.
RETAIN_API Model convert(Context& context, const Model& model, WeightType weights);

/// Random weights in the shape of fla-hub/retnet-1.3B-100B. They mean nothing, and take the time
/// and memory that trained ones would.
RETAIN_API Model random_retnet(Context& context, WeightType weights);

}  // namespace retain
