#pragma once

#include <cstddef>
#include <filesystem>

#include "retain/model.hpp"

namespace retain::detail {

/// As Model::load, with a bound of its own on the bytes that are copied.
Model load_model(const std::filesystem::path& path, std::size_t most_copied);

}  // namespace retain::detail
