#include "formats/tensor_files.hpp"

#include <system_error>

#include "formats/numpy.hpp"
#include "formats/pytorch/torch_file.hpp"

namespace retain::detail {

TensorFile load_tensors(const std::filesystem::path& path) {
  std::error_code reported_on_opening;
  if (std::filesystem::is_directory(path, reported_on_opening)) return read_npy_folder(path);
  return parse_tensors(SharedBytes::copy_tensors(path), path);
}

TensorFile parse_tensors(const SharedBytes& file, const std::filesystem::path& path) {
  TensorFile tensors;
  if (is_npy(file.bytes)) {
    tensors = read_npy(file, path);
  } else if (is_old_torch_file(file.bytes)) {
    tensors = read_old_torch_file(file, path);
  } else if (ZipArchive::recognises(file.bytes)) {
    ZipArchive archive(file, path.native());
    tensors =
        is_torch_archive(archive) ? read_torch_archive(archive, path) : read_npz(archive, path);
    tensors.is_verified = archive.has_checksums();
  } else {
    tensors = TensorFile::parse(file, path.native());
  }
  tensors.whole = file;
  return tensors;
}

}  // namespace retain::detail
