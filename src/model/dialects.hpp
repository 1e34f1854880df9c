// A dialect is one implementation's way to save a model. Each is translated into our own, and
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
Description read_directory(const std::filesystem::path& folder, WeightFiles& files);
/// The same for one file of weights, which config.json lies beside.
Description read_file_of_weights(TensorFile file);

// Each turns `config` into an Architecture, and moves the tensors that it explains from `theirs` to
// our names in `ours`.
Architecture translate_fla(const Json& config, Checkpoint& theirs, Checkpoint& ours);
Architecture translate_torchscale(const Json& config, Checkpoint& theirs, Checkpoint& ours);
Architecture translate_syncdoth(const Json& config, Checkpoint& theirs, Checkpoint& ours);
Architecture translate_early_xpos(const Json& config, Checkpoint& theirs, Checkpoint& ours);

/// Whether its `model_type` is llama, mistral, qwen2 or qwen3. The next two are only for those.
bool is_llama_or_kin(const Json& config);
Architecture translate_llama(const Json& config, Checkpoint& theirs, Checkpoint& ours);
/// Throws whatever Error the configuration alone would make `translate_llama` throw.
void require_known_llama(const Json& config);

}  // namespace retain::detail
