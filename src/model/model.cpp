#include "retain/model.hpp"

#include <system_error>
#include <utility>

#include "core/fail.hpp"
#include "io/damage.hpp"
#include "io/model_path.hpp"
#include "model/converted.hpp"
#include "model/description.hpp"
#include "model/dialects.hpp"
#include "text/tokenizer_files.hpp"

namespace retain {
namespace {

namespace fs = std::filesystem;

const detail::Mixer& mixer_of(const Model& model, Index layer) {
  detail::require(layer >= 0 && layer < model.info().layers, "there is no layer ", layer,
                  " in a model of ", model.info().layers);
  return detail::description_of(model).layers[layer].mixer;
}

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

detail::Description with_tokenizer_in(const fs::path& folder, detail::Description model) {
  model.tokenizer =
      tokenizer_from(fs::absolute(folder), [&] { return detail::read_tokenizer_folder(folder); });
  return model;
}

detail::Description read_with_tokenizer(const detail::TensorFile& converted) {
  detail::Description model = read_converted(converted);
  model.tokenizer = tokenizer_from(converted.path, [&] { return tokenizer_files_in(converted); });
  return model;
}

detail::Description read_model(const fs::path& found, detail::WeightFiles& files) {
  std::error_code ignored;
  if (fs::is_directory(found, ignored))
    return with_tokenizer_in(found, read_directory(found, files));
  detail::TensorFile file = files.load(found);
  if (is_converted(file)) return read_with_tokenizer(file);
  return with_tokenizer_in(found.has_parent_path() ? found.parent_path() : ".",
                           read_file_of_weights(std::move(file)));
}

}  // namespace

struct detail::ModelAccess {
  static Model make(std::shared_ptr<const Description> inside) { return Model(std::move(inside)); }
  static const Description* inside(const Model& model) { return model.description_.get(); }
};

Model detail::make_model(Description description) {
  return ModelAccess::make(std::make_shared<const Description>(std::move(description)));
}

const detail::Description& detail::description_of(const Model& model) {
  require(ModelAccess::inside(model) != nullptr, "the model has been moved from");
  return *ModelAccess::inside(model);
}

Model::Model(std::shared_ptr<const detail::Description> description)
    : description_(std::move(description)) {}

Model detail::load_model(const fs::path& path, std::size_t most_copied) {
  WeightFiles files(most_copied);
  Description model = read_model(locate_model(path), files);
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

const ModelInfo& Model::info() const { return detail::description_of(*this).info(); }

const Tokenizer* detail::find_tokenizer(const Model& model) {
  LazyTokenizer& tokenizer = *description_of(model).tokenizer;
  const std::scoped_lock lock(tokenizer.mutex);
  try {
    if (tokenizer.load) tokenizer.value = tokenizer.load();
  } catch (const Error& error) {
    tokenizer.refusal = error.what();
  }
  tokenizer.load = nullptr;
  return tokenizer.value ? &*tokenizer.value : nullptr;
}

const Tokenizer& Model::tokenizer() const {
  const Tokenizer* found = detail::find_tokenizer(*this);
  detail::require(found != nullptr, description_->tokenizer->refusal);
  return *found;
}

const Spec& Model::spec(Index layer) const { return mixer_of(*this, layer).spec(); }

std::optional<AttentionOptions> Model::attention_options(Index layer) const {
  const Attention* op = mixer_of(*this, layer).attention();
  return op != nullptr ? std::optional(op->options()) : std::nullopt;
}

Model Model::with_mask(Mask mask, Index block) const {
  return make_model(detail::with_mask(detail::description_of(*this), mask, block));
}

}  // namespace retain
