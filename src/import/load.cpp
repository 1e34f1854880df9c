#include "import/load.hpp"

#include <system_error>
#include <utility>

#include "base/fail.hpp"
#include "formats/checkpoint/damage.hpp"
#include "formats/checkpoint/model_path.hpp"
#include "import/converted.hpp"
#include "import/dialects.hpp"
#include "model/model_data.hpp"
#include "text/tokenizer_files.hpp"

namespace retain {
namespace {

namespace fs = std::filesystem;

/// The files are read now, so that they are those of these weights. Their faults wait for their
/// use.
template <class Read>
std::shared_ptr<detail::LazyTokenizer> tokenizer_from(const fs::path& origin, const Read& read) {
  auto tokenizer = std::make_shared<detail::LazyTokenizer>();
  try {
    tokenizer->load = [files = read(), origin] { return detail::make_tokenizer(files, origin); };
  } catch (const Error& error) {
    tokenizer->refusal = error.what();
  }
  return tokenizer;
}

detail::ModelData with_tokenizer_in(const fs::path& folder, detail::ModelData model) {
  model.tokenizer =
      tokenizer_from(fs::absolute(folder), [&] { return detail::read_tokenizer_folder(folder); });
  return model;
}

detail::ModelData read_with_tokenizer(const detail::TensorFile& converted) {
  detail::ModelData model = read_converted(converted);
  model.tokenizer = tokenizer_from(converted.path, [&] { return tokenizer_files_in(converted); });
  return model;
}

detail::ModelData read_model(const fs::path& found, detail::WeightFiles& files) {
  std::error_code ignored;
  if (fs::is_directory(found, ignored))
    return with_tokenizer_in(found, read_directory(found, files));
  detail::TensorFile file = files.load(found);
  if (is_converted(file)) return read_with_tokenizer(file);
  return with_tokenizer_in(found.has_parent_path() ? found.parent_path() : ".",
                           read_file_of_weights(std::move(file)));
}

}  // namespace

Model detail::load_model(const fs::path& path, std::size_t most_copied) {
  WeightFiles files(most_copied);
  const fs::path found = locate_model(path);
  ModelData model = read_model(found, files);
  model.source = found;
  model.tokenizer->origin = fs::absolute(found);
  files.require_unchanged();
  model.files = std::move(files);
  return make_model(std::move(model));
}

Model Model::load(const fs::path& path) { return detail::load_model(path, detail::kSmallFile); }

Model Model::load(std::span<const std::byte> bytes) {
  const detail::TensorFile file =
      detail::TensorFile::parse(detail::SharedBytes::borrow(bytes), "the buffer");
  detail::require(is_converted(file),
                  "the buffer holds tensors, but no whole model; make one with 'retain convert'");
  require_intact(file);
  return make_model(read_with_tokenizer(file));
}

}  // namespace retain
