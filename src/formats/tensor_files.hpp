#pragma once

#include <filesystem>

#include "formats/safetensors.hpp"

namespace retain::detail {

/// Reads safetensors, NumPy's .npy or .npz, a folder of .npy files, or what torch.save wrote. It
/// goes by the content, not by the name.
TensorFile load_tensors(const std::filesystem::path& path);
/// The same for one file in memory.
TensorFile parse_tensors(const SharedBytes& file, const std::filesystem::path& path);

}  // namespace retain::detail
