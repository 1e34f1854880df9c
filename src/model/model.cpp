#include "retain/model.hpp"

#include <system_error>
#include <utility>

#include "core/fail.hpp"
#include "io/model_path.hpp"
#include "io/tensor_files.hpp"
#include "model/converted.hpp"
#include "model/description.hpp"
#include "model/dialects.hpp"

namespace retain {
namespace {

const detail::Mixer& mixer_of(const Model& model, Index layer) {
  detail::require(layer >= 0 && layer < model.info().layers, "there is no layer ", layer,
                  " in a model of ", model.info().layers);
  return detail::description_of(model).layers[layer].mixer;
}

detail::Description read_model(const std::filesystem::path& found) {
  std::error_code ignored;
  if (std::filesystem::is_directory(found, ignored)) return detail::read_directory(found);
  detail::TensorFile file = detail::load_tensors(found);
  return is_converted(file) ? read_converted(std::move(file))
                            : read_file_of_weights(std::move(file));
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

Model Model::load(const std::filesystem::path& path) {
  const std::filesystem::path found = detail::locate_model(path);
  detail::Description model = read_model(found);
  // The working directory may have changed by then.
  model.tokenizer->load = [whole = std::filesystem::absolute(found)] {
    return Tokenizer::load(whole);
  };
  return make_model(std::move(model));
}

Model Model::load(std::span<const std::byte> bytes) {
  detail::TensorFile file =
      detail::TensorFile::parse(detail::SharedBytes::borrow(bytes), "the buffer");
  detail::require(is_converted(file),
                  "the buffer holds tensors, but no whole model; make one with 'retain convert'");
  detail::Description model = read_converted(std::move(file));
  model.tokenizer->load = [bytes] { return Tokenizer::load(bytes); };
  return make_model(std::move(model));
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
