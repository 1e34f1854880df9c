// Fits a model's rounding to text that it writes itself. That text goes through the original one
// layer at a time, and shows what each product's inputs are like.
//
// At q4 the loss is in the weights, so they are rounded against those inputs, and the few matrices
// that still lose most get q8. At q8 the loss is in the rounded inputs, so those are levelled.
#include <algorithm>
#include <cmath>
#include <utility>

#include "calibrate/layers.hpp"
#include "calibrate/levelling.hpp"
#include "calibrate/losses.hpp"
#include "calibrate/own_text.hpp"
#include "calibrate/rounding.hpp"
#include "import/convert.hpp"

namespace retain {
namespace detail {
namespace {

/// q4 needs the pairs of a product's inputs, and so several tokens for each. q8 only their sizes.
constexpr Index kTokensPerInput = 4;
constexpr Index kFewPassages = 4;
constexpr Index kMostFittedPassages = 32;

constexpr float kDamping = 0.5F;
/// A tied head's rows are also looked up, where no error makes up for another.
constexpr float kDampingOfTiedHead = 1.5F;

/// Of the time that it all takes, roughly.
constexpr double kShareOfWriting = 0.35;
constexpr double kShareOfLayers = 0.55;

class Calibration {
 public:
  Calibration(Context& context, const Model& model, const ConvertOptions& options)
      : context_(context), model_(model), options_(options) {
    const Index wanted = divide_up(kTokensPerInput * data_.plan.widest, kPassageTokens);
    const Index fitted = std::clamp<Index>(wanted, 2, is_q4() ? kMostFittedPassages : kFewPassages);
    fitted_ = fitted * kPassageTokens;
    probing_ = is_q4() ? kPassageTokens : 0;
    held_out_ = std::min(fitted, kFewPassages) * kPassageTokens;
    for (const NamedTensor& tensor : data_.tensors) originals_[tensor.name] = tensor.tensor;
    for (const NamedMatrix& matrix : data_.matrices) originals_[matrix.name] = matrix.tensor;
    converted_ = originals_;
  }

  /// Replaces the tensors of `result`, unless the model cannot write.
  ConvertReport run(ModelData& result) && {
    if (data_.takes_frames()) return {.why_plain = "the model takes frames, and writes no text"};
    if (data_.info().vocabulary == 1) return {.why_plain = "the model takes vectors, not text"};
    const std::vector<Token> text = write_text();
    if (text.empty()) return {.why_plain = "the model's logits hold NaN or infinity"};

    rows_ = look_up(embedding().tensor, text);
    embedding().tensor.release_pages();
    for (Index layer = 0; layer < layers(); ++layer) {
      convert_layer(layer);
      tell(kShareOfWriting + kShareOfLayers * share(layer + 1, layers()));
    }
    convert_ends();
    for (const NamedMatrix* matrix : worth_sparing(losses_)) {
      converted_[matrix->name] = matrix->tensor;
      round_plainly(*matrix, WeightType::q8);
    }
    const double cost = measure(std::span(text).last(held_out_));
    tell(1);

    for (NamedTensor& tensor : result.tensors) tensor.tensor = converted_.at(tensor.name);
    for (NamedMatrix& matrix : result.matrices) matrix.tensor = converted_.at(matrix.name);
    if (!std::isfinite(cost)) return {};
    return {.divergence = cost, .held_out_tokens = held_out_};
  }

 private:
  /// Plain q4 writes well enough, soonest and in the least memory. It also refuses bad weights.
  std::vector<Token> write_text() {
    tell(0);
    const Index tokens = fitted_ + probing_ + held_out_;
    Index written = 0;
    return write_passages(
        context_, convert(context_, model_, WeightType::q4), tokens / kPassageTokens,
        [&](Index count) { tell(kShareOfWriting * share(written += count, tokens)); });
  }

  void convert_layer(Index layer) {
    const std::span<float> probe = rows(fitted_, probing_);
    const std::vector<float> probe_inputs(probe.begin(), probe.end());
    MomentsOfMatrices moments;
    run_layer(context_, data_.architecture, originals_, layer, rows(0, fitted_), &moments);
    run_layer(context_, data_.architecture, originals_, layer, rows(fitted_, probing_ + held_out_));
    if (is_q4()) {
      round_layer(layer, moments, probe_inputs);
    } else {
      level_layer(workers_, data_, layer, originals_, moments, converted_);
    }
    for (const NamedMatrix& matrix : matrices_of(data_, layer)) {
      round_plainly(matrix, options_.weights);
    }
  }

  void round_layer(Index layer, const MomentsOfMatrices& moments,
                   const std::vector<float>& probe_inputs) {
    std::map<const InputMoments*, Rounder> rounders;
    for (const NamedMatrix& matrix : matrices_of(data_, layer)) {
      if (!gets_q4(matrix)) continue;
      const Tensor& tensor = matrix.tensor;
      const InputMoments& inputs = moments.of(tensor);
      const Rounder& rounder =
          rounders.try_emplace(&inputs, inputs, tensor.dims[1], kDamping).first->second;
      converted_[matrix.name] = rounder.round(workers_, tensor);

      std::vector<float> outputs = probe_inputs;
      originals_[matrix.name] = converted_[matrix.name];
      run_layer(context_, data_.architecture, originals_, layer, outputs);
      originals_[matrix.name] = tensor;
      losses_.push_back({&matrix, disturbance(rows(fitted_, probing_), outputs, width())});
    }
  }

  /// The embedding and the head. The hidden states between them are the caller's, so stay as loud.
  void convert_ends() {
    if (gets_q4(head())) {
      InputMoments moments(width());
      for (Index first = 0; first < fitted_; first += kPassageTokens) {
        moments.add(workers_, {rows(first, kPassageTokens).data(), kPassageTokens, width()});
      }
      const float damping = data_.architecture.ties_head ? kDampingOfTiedHead : kDamping;
      converted_[head().name] = Rounder(moments, width(), damping).round(workers_, head().tensor);
    }
    round_plainly(embedding(), options_.weights);
    round_plainly(head(), options_.weights);
  }

  /// Unless it has that type already.
  void round_plainly(const NamedMatrix& matrix, WeightType weights) {
    Tensor& tensor = converted_.at(matrix.name);
    tensor = convert_matrix(workers_, tensor, matrix_type(weights, matrix.role, tensor.dims));
    matrix.tensor.release_pages();
  }

  double measure(std::span<const Token> text) {
    std::vector<float> hidden = look_up(converted_.at(embedding().name), text);
    for (Index layer = 0; layer < layers(); ++layer) {
      run_layer(context_, data_.architecture, converted_, layer, hidden);
    }
    return divergence(workers_, {data_.head.weights, rows(fitted_ + probing_, held_out_)},
                      {weights_of(converted_.at(head().name)), hidden},
                      data_.architecture.logit_scale);
  }

  bool is_q4() const { return options_.weights == WeightType::q4; }
  bool gets_q4(const NamedMatrix& matrix) const {
    return matrix_type(options_.weights, matrix.role, matrix.tensor.dims) == name_of(Packing::q4);
  }
  const NamedMatrix& embedding() const { return data_.matrices.front(); }
  const NamedMatrix& head() const {
    return data_.architecture.ties_head ? embedding() : data_.matrices.back();
  }
  Index width() const { return data_.info().width; }
  Index layers() const { return data_.info().layers; }
  std::span<float> rows(Index first, Index count) {
    return std::span(rows_).subspan(first * width(), count * width());
  }
  static double share(Index part, Index all) {
    return static_cast<double>(part) / static_cast<double>(all);
  }
  void tell(double done) const {
    if (options_.on_calibration) options_.on_calibration(done);
  }

  Context& context_;
  Workers& workers_ = Workers::of(context_);
  const Model& model_;
  const ModelData& data_ = data_of(model_);
  const ConvertOptions& options_;
  // The tokens of the text's three parts, in their order.
  Index fitted_ = 0;
  Index probing_ = 0;
  Index held_out_ = 0;
  std::vector<float> rows_;  ///< The text after the original's layers so far, [tokens, width].
  Tensors originals_;
  Tensors converted_;
  std::vector<MatrixLoss> losses_;
};

/// So that the weights, and with them the fingerprint, are the same whatever mask is stored.
Model with_own_masks(const Model& model) {
  if (!data_of(model).before_masking) return model;
  ModelData own = data_of(model);
  own.architecture = *std::exchange(own.before_masking, nullptr);
  return make_model(std::move(own));
}

ConvertReport calibrate(Context& context, const Model& model, const ConvertOptions& options,
                        ModelData& result) {
  if (options.weights != WeightType::q4 && options.weights != WeightType::q8) return {};
  if (has_packing(result, Packing::q4) ||
      (options.weights == WeightType::q8 && has_packing(result, Packing::q8))) {
    return {.why_plain = "they are rounded already; convert the original checkpoint for that"};
  }
  require(model.backend() == Backend::cpu,
          "calibration runs only on the CPU; convert the model as it was before with_backend");
  return Calibration(context, with_own_masks(model), options).run(result);
}

}  // namespace
}  // namespace detail

ConvertReport convert(Context& context, const Model& model, const std::filesystem::path& path,
                      const ConvertOptions& options) {
  ConvertReport report;
  const Index bytes =
      detail::write_converted(context, model, path, options, [&](detail::ModelData& result) {
        if (options.calibrates) report = detail::calibrate(context, model, options, result);
      });
  report.bytes = bytes;
  return report;
}

}  // namespace retain
