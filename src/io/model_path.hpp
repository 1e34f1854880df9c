#pragma once

#include <filesystem>

namespace retain::detail {

/// The file or directory that a model's name stands for. A path that exists stands for itself, but
/// a repository's folder in a Hugging Face cache stands for its snapshot. Any other name is looked
/// up in the user's cache, as OWNER/NAME or OWNER/NAME@REVISION. Nothing is ever downloaded.
/// config.json stands for its directory, and a directory for a model.safetensors that is converted.
/// Throws Error if there is no such model.
std::filesystem::path locate_model(const std::filesystem::path& name);

}  // namespace retain::detail
