#pragma once

#include <filesystem>
#include <optional>

namespace retain::cli {

/// Where the bundled model is, if it can be found.
std::optional<std::filesystem::path> find_bundled_model();

}  // namespace retain::cli
