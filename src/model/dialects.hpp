// A dialect is one implementation's way to save a RetNet. Each is translated into our own, and
// nothing after that knows where a model came from.
#pragma once

#include <filesystem>

#include "io/json.hpp"
#include "model/checkpoint.hpp"
#include "model/description.hpp"

namespace retain::detail {

/// Throws Error if config.json alone shows that no dialect will read the model.
void require_known_model(const Json& config);

/// Tells the dialect of a checkpoint's directory, and reads it. Throws Error on an unknown dialect,
/// on an option that is not supported, and on a tensor that is missing, unexplained or misshapen.
Description read_directory(const std::filesystem::path& folder);
/// The same for one file of weights, which config.json lies beside.
Description read_file_of_weights(TensorFile file);

// Each turns `config` into an Architecture, and moves the tensors that it explains from `theirs` to
// our names in `ours`.
Architecture translate_fla(const Json& config, Checkpoint& theirs, Checkpoint& ours);
Architecture translate_torchscale(const Json& config, Checkpoint& theirs, Checkpoint& ours);
Architecture translate_syncdoth(const Json& config, Checkpoint& theirs, Checkpoint& ours);
Architecture translate_early_xpos(const Json& config, Checkpoint& theirs, Checkpoint& ours);

}  // namespace retain::detail
