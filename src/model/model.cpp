// Builds the description of a model from its blueprint and its tensors.
#include "retain/model.hpp"

#include <system_error>
#include <utility>

#include "core/fail.hpp"
#include "core/spec.hpp"
#include "model/description.hpp"
#include "model/dialects.hpp"

namespace retain {
namespace detail {
namespace {

/// Calls `step`, and puts `place` in front of the message of an Error.
template <class Step>
auto at_place(const std::string& place, const Step& step) {
  try {
    return step();
  } catch (const Error& error) {
    fail(place, ": ", error.what());
  }
}

class Builder {
 public:
  explicit Builder(const std::filesystem::path& folder, const Json& config)
      : folder_(folder),
        checkpoint_(folder),
        blueprint_(read_blueprint(config, checkpoint_)),
        shape_(at_place(folder / "config.json", [&] { return resolve(blueprint_.heads); })),
        model_{.info = blueprint_.info} {}

  Description build() && {
    const ModelInfo& info = blueprint_.info;
    const TensorNames& names = blueprint_.names;
    model_.embedding = weights(names.embedding, info.vocabulary, info.width);
    for (Index index = 0; index < info.layers; ++index) {
      const std::string prefix = concat(names.layer_prefix, index, ".");
      model_.layers.push_back({.mixer_norm = norm(prefix, names.mixer_norm, info.width),
                               .mixer = mixer(prefix, index),
                               .ffn_norm = norm(prefix, names.ffn_norm, info.width),
                               .ffn = feed_forward(prefix)});
    }
    model_.final_norm = norm("", names.final_norm, info.width);
    model_.head =
        blueprint_.ties_head ? model_.embedding : weights(names.head, info.vocabulary, info.width);
    // A tied head may be stored as a copy.
    if (checkpoint_.has(names.head)) checkpoint_.take(names.head, {info.vocabulary, info.width});
    checkpoint_.require_all_taken();
    return std::move(model_);
  }

 private:
  Weights weights(const std::string& name, Index outputs, Index inputs) {
    const Tensor tensor = checkpoint_.take(name, {outputs, inputs}).readable();
    model_.storage.push_back(tensor.owner);
    model_.info.parameters += outputs * inputs;
    return {tensor.bytes.data(), *tensor.dtype(), outputs, inputs};
  }

  RmsNorm norm(const std::string& prefix, const std::string& name, Index width) {
    if (name.empty()) return {{}, blueprint_.norm_epsilon};
    model_.info.parameters += width;
    return {checkpoint_.take(prefix + name, {width}).floats(), blueprint_.norm_epsilon};
  }

  Mixer mixer(const std::string& prefix, Index layer) {
    const TensorNames& names = blueprint_.names;
    const Index width = blueprint_.info.width;
    const Index mixed = shape_.heads * shape_.value_dim;
    // The operator comes last, when tensors have borne out the sizes that its tables are made for.
    return {.query = weights(prefix + names.query, shape_.heads * shape_.key_dim, width),
            .key = weights(prefix + names.key, *shape_.kv_heads * shape_.key_dim, width),
            .value = weights(prefix + names.value, *shape_.kv_heads * shape_.value_dim, width),
            .gate = names.gate.empty() ? std::nullopt
                                       : std::optional(weights(prefix + names.gate, mixed, width)),
            .head_norm = norm(prefix, names.head_norm, shape_.value_dim),
            .output = weights(prefix + names.output, width, mixed),
            .retention = retention(prefix, layer)};
  }

  Retention retention(const std::string& prefix, Index layer) {
    const TensorNames& names = blueprint_.names;
    Spec spec = Spec::retnet(shape_);
    spec.layout = blueprint_.layout;
    spec.scale = blueprint_.scale;
    if (!names.theta.empty()) {
      const Dims table = {shape_.heads, shape_.key_dim / 2};
      spec.theta = checkpoint_.take(prefix + names.theta, table).angles();
      spec.log_decay = checkpoint_.take(prefix + names.log_decay, table).doubles();
    }
    return at_place(concat(folder_.native(), ": layer ", layer),
                    [&] { return Retention(spec, {.chunk_offset = layer}); });
  }

  FeedForward feed_forward(const std::string& prefix) {
    const TensorNames& names = blueprint_.names;
    const Index width = blueprint_.info.width;
    const Index inner = blueprint_.ffn_width;
    const Weights down = weights(prefix + names.ffn_down, width, inner);
    if (!names.ffn_up.empty()) {
      return {weights(prefix + names.ffn_gate, inner, width),
              weights(prefix + names.ffn_up, inner, width), down};
    }
    const Weights both = weights(prefix + names.ffn_gate, 2 * inner, width);
    const void* lower = static_cast<const char*>(both.data) + inner * width * size_of(both.dtype);
    return {{both.data, both.dtype, inner, width}, {lower, both.dtype, inner, width}, down};
  }

  std::filesystem::path folder_;
  Checkpoint checkpoint_;
  Blueprint blueprint_;
  Shape shape_;
  Description model_;
};

}  // namespace
}  // namespace detail

Model::Model(std::shared_ptr<const detail::Description> description)
    : description_(std::move(description)) {}

Model Model::load(const std::filesystem::path& path) {
  std::error_code error;
  const bool is_folder = std::filesystem::is_directory(path, error);
  detail::require(!error, "cannot open the model ", path.native(), ": ", error.message());
  detail::require(
      is_folder, path.native(),
      " is a file, but a model is the directory that holds config.json and the weights");
  detail::Builder builder(path, detail::Json::load(path / "config.json"));
  return Model(std::make_shared<const detail::Description>(std::move(builder).build()));
}

const ModelInfo& Model::info() const { return description_->info; }

const Spec& Model::spec(Index layer) const {
  detail::require(layer >= 0 && layer < info().layers, "there is no layer ", layer,
                  " in a model of ", info().layers);
  return description_->layers[layer].mixer.retention.spec();
}

}  // namespace retain
