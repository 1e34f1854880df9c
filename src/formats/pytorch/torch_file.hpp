// What torch.save writes: a pickle, and the storages that its tensors are views of. Since PyTorch
// 1.6 those are members of a zip archive; before, they followed the pickle. Nothing is executed.
//
// The tensors are those of the state dict, which may lie within other dicts. Names of
// nested containers are joined with dots, and a tensor that stands alone is named after the file.
// Whatever else lies beside the tensors becomes metadata. Dense tensors are read in place.
//
// If just one dict has a tensor that ends in ".weight", it is the state dict. Otherwise one under
// model, state_dict, model_state_dict, model_state, module or net is. Lists become metadata up to
// 65,536 numbers in all.
#pragma once

#include <filesystem>
#include <string_view>

#include "formats/bytes.hpp"
#include "formats/safetensors.hpp"
#include "formats/zip_archive.hpp"

namespace retain::detail {

bool is_torch_archive(const ZipArchive& archive);
TensorFile read_torch_archive(ZipArchive& archive, const std::filesystem::path& path);

inline bool is_old_torch_file(std::string_view bytes) {
  constexpr std::string_view kMagicNumber = "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";
  // From protocol 4 on, a frame's header comes between the two.
  return bytes.starts_with('\x80') && bytes.substr(0, 32).find(kMagicNumber) != std::string::npos;
}
TensorFile read_old_torch_file(const SharedBytes& file, const std::filesystem::path& path);

}  // namespace retain::detail
