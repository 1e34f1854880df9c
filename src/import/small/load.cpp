// Loading in the small build, which knows converted models alone and leaves their tokenizers
// unread.
#include <system_error>
#include <utility>

#include "base/fail.hpp"
#include "formats/checkpoint/zero_runs.hpp"
#include "formats/tensor_files.hpp"
#include "import/converted.hpp"

namespace retain {
namespace {

detail::ModelData read_without_tokenizer(detail::TensorFile file) {
  detail::require(is_converted(file), file.path.native(),
                  " holds tensors, but no whole model; make one with 'retain convert'");
  detail::ModelData model = read_converted(std::move(file));
  model.tokenizer->refusal = "the small build of retain has no tokenizers";
  return model;
}

}  // namespace

detail::TensorFile detail::parse_tensors(const SharedBytes& file,
                                         const std::filesystem::path& path) {
  return TensorFile::parse(file, path.native());
}

/// Is asked only of a file without a checksum, which this build does not judge by its zeros.
void detail::require_own_zeros(const TensorFile& weights) {
  require(!is_converted(weights), weights.path.native(), " has no checksum, which the small build ",
          "of retain needs; write it anew with 'retain convert'");
}

Model Model::load(const std::filesystem::path& path) {
  std::error_code reported_on_opening;
  detail::require(!is_directory(path, reported_on_opening), path.native(),
                  " is a directory, but the small build of retain loads only the file that ",
                  "'retain convert' makes of one");
  detail::WeightFiles files;
  detail::ModelData model = read_without_tokenizer(files.load(path));
  model.source = path;
  files.require_unchanged();
  model.files = std::move(files);
  return make_model(std::move(model));
}

Model Model::load(std::span<const std::byte> bytes) {
  detail::TensorFile file =
      detail::TensorFile::parse(detail::SharedBytes::borrow(bytes), "the buffer");
  require_intact(file);
  return make_model(read_without_tokenizer(std::move(file)));
}

}  // namespace retain
