// NumPy's formats. An .npy file is one array, named after the file; an .npz file is a zip archive
// of those, and a folder of them will do as well. An array that is one string becomes metadata.
#pragma once

#include <filesystem>
#include <string_view>

#include "formats/bytes.hpp"
#include "formats/safetensors.hpp"
#include "formats/zip_archive.hpp"

namespace retain::detail {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
inline bool is_npy(std::string_view bytes) { return bytes.starts_with(kNpyMagic); }

TensorFile read_npy(const SharedBytes& file, const std::filesystem::path& path);
TensorFile read_npz(ZipArchive& archive, const std::filesystem::path& path);
/// Other files in the folder are ignored.
TensorFile read_npy_folder(const std::filesystem::path& folder);

}  // namespace retain::detail
