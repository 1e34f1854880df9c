// Chooses the dialect of a checkpoint, and reads it.
#pragma once

#include <filesystem>

#include "formats/json.hpp"
#include "model/model_data.hpp"

namespace retain::detail {

/// Throws Error if config.json alone shows that no dialect will read the model.
void require_known_model(const Json& config);

/// Tells the dialect of a checkpoint's directory, and reads it. Throws Error on an unknown dialect,
/// on an option that is not supported, and on a tensor that is missing, unexplained or misshapen.
ModelData read_directory(const std::filesystem::path& folder, WeightFiles& files);
/// The same for one file of weights, which config.json lies beside.
ModelData read_file_of_weights(TensorFile file);

}  // namespace retain::detail
