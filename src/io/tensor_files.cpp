#include "io/tensor_files.hpp"

#include <system_error>

#include "io/numpy.hpp"
#include "io/torch_file.hpp"

namespace retain::detail {

TensorFile load_tensors(const std::filesystem::path& path) {
  std::error_code reported_on_opening;
  if (std::filesystem::is_directory(path, reported_on_opening)) return read_npy_folder(path);
  return parse_tensors(SharedBytes::map(path), path);
}

TensorFile parse_tensors(const SharedBytes& file, const std::filesystem::path& path) {
  if (is_npy(file.bytes)) return read_npy(file, path);
  if (is_old_torch_file(file.bytes)) return read_old_torch_file(file, path);
  if (!ZipArchive::recognises(file.bytes)) return TensorFile::parse(file, path.native());
  ZipArchive archive(file, path.native());
  return is_torch_archive(archive) ? read_torch_archive(archive, path) : read_npz(archive, path);
}

}  // namespace retain::detail
