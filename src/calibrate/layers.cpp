#include "calibrate/layers.hpp"

#include <algorithm>

#include "backend/cpu/cpu_device.hpp"
#include "calibrate/own_text.hpp"
#include "model/build.hpp"
#include "model/forward.hpp"
#include "runtime/stream_data.hpp"

namespace retain::detail {
namespace {

/// Gives one layer's tensors as those of the first.
class LayerSource : public TensorSource {
 public:
  LayerSource(const Tensors& tensors, Index layer) : tensors_(tensors), layer_(layer) {}

  Tensor take(const std::string& name, const Dims& /*dims*/) override {
    const std::string first = layer_prefix(0);
    return tensors_.at(name.starts_with(first) ? layer_prefix(layer_) + name.substr(first.size())
                                               : name);
  }

 private:
  const Tensors& tensors_;
  Index layer_;
};

Model model_of_layer(const Architecture& whole, const Tensors& tensors, Index layer) {
  Architecture part = whole;
  static_cast<MixerOptions&>(part) = whole.mixer(layer);
  part.other_mixers.clear();
  part.info.layers = 1;
  if (layer > 0) {
    part.embedding_scale = 1;
    part.embedding_norm = NormKind::none;
  }
  if (layer < whole.info.layers - 1) part.final_norm = NormKind::none;
  LayerSource source(tensors, layer);
  return make_model(build_model(part, source));
}

class RecordingDevice final : public CpuDevice {
 public:
  RecordingDevice(Context& context, MomentsOfMatrices* moments)
      : CpuDevice(context), workers_(Workers::of(context)), moments_(moments) {}

  void project(const Activations& x, std::span<const Projected> outputs) override {
    std::vector<Weights> readers;
    for (const Projected& output : outputs) readers.push_back(output.linear->weights);
    record(x, readers);
    CpuDevice::project(x, outputs);
  }
  void project_gated(const Activations& x, Activation f, const Projected& gate,
                     const Projected& up) override {
    record(x, {gate.linear->weights, up.linear->weights});
    CpuDevice::project_gated(x, f, gate, up);
  }
  void add_projection(const Activations& x, const Weights& weights, const Activations& y) override {
    record(x, {weights});
    CpuDevice::add_projection(x, weights, y);
  }

 private:
  void record(const Activations& x, const std::vector<Weights>& readers) {
    if (moments_ != nullptr) moments_->add(workers_, x, readers);
  }

  Workers& workers_;
  MomentsOfMatrices* moments_;
};

}  // namespace

void MomentsOfMatrices::add(Workers& workers, const Activations& x,
                            const std::vector<Weights>& readers) {
  const Matrix first = {readers.front().data, x.width};
  for (const Weights& reader : readers) first_readers_[{reader.data, x.width}] = first;
  moments_.try_emplace(first, x.width).first->second.add(workers, x);
}

const InputMoments& MomentsOfMatrices::of(const Tensor& matrix) const {
  return moments_.at(first_readers_.at({matrix.bytes.data(), matrix.dims[1]}));
}

std::span<const NamedMatrix> matrices_of(const ModelData& model, Index layer) {
  const auto is_in_layer = [prefix = layer_prefix(layer)](const NamedMatrix& matrix) {
    return matrix.name.starts_with(prefix);
  };
  const auto first = std::ranges::find_if(model.matrices, is_in_layer);
  return {first, std::find_if_not(first, model.matrices.end(), is_in_layer)};
}

std::vector<float> look_up(const Tensor& embedding, std::span<const Token> tokens) {
  const Weights weights = weights_of(embedding);
  std::vector<float> rows(tokens.size() * weights.inputs);
  for (Index i = 0; i < std::ssize(tokens); ++i) {
    copy_row(weights, tokens[i], &rows[i * weights.inputs]);
  }
  return rows;
}

void run_layer(Context& context, const Architecture& architecture, const Tensors& tensors,
               Index layer, std::span<float> rows, MomentsOfMatrices* moments) {
  const Model model = model_of_layer(architecture, tensors, layer);
  Stream stream(model, {.token_limit = kPassageTokens});
  stream.reserve_tokens(kPassageTokens);
  RecordingDevice device(context, moments);
  ForwardPass pass(data_of(model), device, kPassageTokens, Form::chunkwise);
  const Index floats = kPassageTokens * architecture.info.width;
  for (Index first = 0; first < std::ssize(rows); first += floats) {
    stream.reset();
    const Segment passage = {.memory = &StreamData::of(stream).memory,
                             .vectors = rows.subspan(first, floats)};
    std::copy_n(pass.run({&passage, 1}).data, floats, &rows[first]);
  }
}

}  // namespace retain::detail
