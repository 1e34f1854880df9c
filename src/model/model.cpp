#include "retain/model.hpp"

#include <utility>

#include "base/fail.hpp"
#include "model/mixers/attention_mixer.hpp"
#include "model/model_data.hpp"

namespace retain {
namespace {

const detail::MixerOperator& operator_of(const Model& model, Index layer) {
  detail::require(layer >= 0 && layer < model.info().layers, "there is no layer ", layer,
                  " in a model of ", model.info().layers);
  return detail::data_of(model).layers[layer].first_operator();
}

}  // namespace

struct detail::ModelAccess {
  static Model make(std::shared_ptr<const ModelData> inside) { return Model(std::move(inside)); }
  static const ModelData* inside(const Model& model) { return model.data_.get(); }
};

Model detail::make_model(ModelData data) {
  const auto inside = std::make_shared<ModelData>(std::move(data));
  inside->placement = inside->placement->for_copy(*inside);
  return ModelAccess::make(inside);
}

Model detail::on_cpu(const Model& model) {
  if (model.backend() == Backend::cpu) return model;
  ModelData copy = data_of(model);
  copy.placement = std::make_shared<Placement>();
  return make_model(std::move(copy));
}

const detail::ModelData& detail::data_of(const Model& model) {
  require(ModelAccess::inside(model) != nullptr, "the model has been moved from");
  return *ModelAccess::inside(model);
}

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): they serve within one expression
const Model& detail::for_text(const Model& model) {
  const ModelInfo& info = model.info();
  require(info.input_dim == 0, "this model takes no text or tokens: it turns frames of ",
          info.input_dim, " numbers into outputs of ", info.output_dim,
          "; run it with 'retain predict', or a stream's predict");
  return model;
}

const Model& detail::for_frames(const Model& model) {
  require(model.info().input_dim > 0,
          "this model takes text or tokens, not frames, as it has no input_dim; run it with "
          "'retain generate', 'chat' or 'score', or a stream's feed");
  return model;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

bool detail::ModelData::has_retention() const {
  bool found = false;
  for_each_mixer([&](const Mixer& mixer) { found = found || mixer.op->has_forms(); });
  return found;
}

Model::Model(std::shared_ptr<const detail::ModelData> data) : data_(std::move(data)) {}

const ModelInfo& Model::info() const { return detail::data_of(*this).info(); }

const Tokenizer* detail::find_tokenizer(const Model& model) {
  LazyTokenizer& tokenizer = *data_of(model).tokenizer;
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
  const Tokenizer* found = detail::find_tokenizer(detail::for_text(*this));
  detail::require(found != nullptr, data_->tokenizer->refusal);
  return *found;
}

Backend Model::backend() const { return detail::data_of(*this).placement->backend(); }

std::string Model::device_name() const { return detail::data_of(*this).placement->device_name(); }

const Spec& Model::spec(Index layer) const { return operator_of(*this, layer).spec(); }

std::optional<AttentionOptions> Model::attention_options(Index layer) const {
  const AttentionOptions* options = operator_of(*this, layer).attention_options();
  return options != nullptr ? std::optional(*options) : std::nullopt;
}

Model Model::with_mask(Mask mask, Index block) const {
  detail::ModelData model = detail::data_of(*this);
  detail::validate(AttentionOptions{mask, block}, 1);
  bool has_attention = false;
  for (detail::Layer& layer : model.layers) {
    std::shared_ptr<const detail::MixerOperator>& op = layer.mixers.front().op;
    const AttentionOptions* own = op->attention_options();
    if (own == nullptr) continue;
    has_attention = true;
    AttentionOptions options = *own;
    options.mask = mask;
    options.block = block;
    op = detail::make_attention_mixer(op->spec(), options, layer.mixers.front().key.linear.weights);
  }
  detail::require(
      has_attention || mask == Mask::causal,
      "a window or blocks need softmax attention, but all of this model's layers are retention");
  if (!model.before_masking) {
    model.before_masking = std::make_shared<const detail::Architecture>(model.architecture);
  }
  model.architecture = *model.before_masking;
  model.architecture.set_mask(mask, block);
  return make_model(std::move(model));
}

}  // namespace retain
