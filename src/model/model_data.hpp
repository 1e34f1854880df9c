// What a model computes, in terms that know no checkpoint format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/platform.hpp"
#include "formats/checkpoint/weight_files.hpp"
#include "model/architecture.hpp"
#include "model/mixers/mixer_operator.hpp"
#include "model/placement.hpp"
#include "model/tensor_source.hpp"

namespace retain::detail {

struct MixerPlace {
  Index layer = 0;
  Index index = 0;  ///< Among the layer's mixers.

  /// Of the names of its tensors in a state file.
  std::string prefix() const {
    return index == 0 ? layer_prefix(layer) : concat(layer_prefix(layer), "side.", index - 1, ".");
  }
};

/// The way from the mixer's input to q, k or v: feature_map(convolution(linear(h)))
struct Projection {
  Linear linear;
  std::optional<Convolution> convolution;
  Activation feature_map;
};

/// g = rule(step(h))
struct DecayGate {
  Linear step;  ///< To H
  StepRule rule;
  bool scales_value;  ///< The operator takes Δ · v.
};

/// output(f(gate(h)) ⊙ head_norm(op(query_norm(query(h)), key_norm(key(h)), v) + skip ⊙ v)),
/// with v = value(h)
struct Mixer {
  MixerPlace place = {};
  Projection query = {};  ///< To Dk channels for each of its heads
  Projection key = {};    ///< The same
  Projection value = {};  ///< To Dv for each of its heads
  Norm query_norm = {};   ///< Over each head's Dk channels.
  Norm key_norm = {};     ///< The same
  std::optional<DecayGate> decay = {};
  std::optional<Linear> beta = {};  ///< To H. The delta rule's β is its sigmoid.
  std::shared_ptr<const MixerOperator> op = {};
  /// [H], or empty. With these, the output at t is first divided by √(1 + γ + … + γ^t).
  std::vector<double> log_gammas = {};
  std::vector<float> skip = {};     ///< [H·Dv], or empty for none
  Norm head_norm = {};              ///< Over each head's Dv channels, or over groups of channels.
  std::optional<Linear> gate = {};  ///< To H·Dv
  bool is_gate_in_query = false;    ///< In place of `gate`, each head of q is followed by Dv more.
  bool is_gate_before_norm = false;
  Activation gate_activation = {};  ///< f
  Linear output = {};
};

/// down(inner_norm(f(gate(h)) ⊙ up(h))), or without a gate down(inner_norm(f(up(h))))
struct FeedForward {
  std::optional<Linear> gate;
  Linear up;
  Activation activation;  ///< f
  Norm inner_norm;
  Linear down;
};

struct Layer {
  Norm mixer_norm;
  /// Side by side, and as many in each layer. Only the first may have a softmax.
  std::vector<Mixer> mixers;
  Norm ffn_norm;
  std::optional<FeedForward> ffn;

  const MixerOperator& first_operator() const { return *mixers.front().op; }
};

struct NamedMatrix {
  std::string name;
  MatrixRole role;
  Tensor tensor;  ///< It keeps alive what the Weights point into.
};

struct NamedTensor {
  std::string name;
  Tensor tensor;  ///< θ is U64, ln λ and slopes are F64, and the rest are F32.
};

/// Ties saved streams to their model. It is computed when first needed, and covers no mask.
struct Fingerprint {
  Mutex mutex;  ///< Not a once_flag: in libstdc++ that can hang after an exception.
  std::optional<std::uint64_t> value;
};

/// A model's tokenizer, which is parsed when first needed.
struct LazyTokenizer {
  std::function<Tokenizer()> load;  ///< Empty once it has been tried.
  std::filesystem::path origin;     ///< Where its files can be read again, from the root.
  Mutex mutex;
  std::optional<Tokenizer> value;
  std::string refusal = "the model has no tokenizer";
  std::string fingerprint;  ///< Empty until it is first needed.
};

/// What the forward pass must know before it runs, worked out once for a model.
struct PassPlan {
  Index widest = 0;                       ///< Of all activations.
  bool has_gated_buffers = false;         ///< Whether a mixer needs more than q, k, v and y.
  std::vector<Index> unlike_layers = {};  ///< One for each kind and shape of operator.
  std::vector<Weights> products = {};     ///< In the order in which a step multiplies by them.
};

/// The inside of a Model.
struct ModelData {
  Architecture architecture;
  Weights embedding = {};  ///< [vocabulary, width]
  Linear input = {};       ///< From a frame to the width, in place of the embedding.
  Norm embedding_norm = {};
  std::vector<Layer> layers = {};
  Norm final_norm = {};
  Linear head = {};  ///< To the logits, or to a frame's outputs.
  PassPlan plan = {};

  // All of the above as our own dialect names it, in a fixed order. A tied head is not listed.
  std::vector<NamedMatrix> matrices = {};
  std::vector<NamedTensor> tensors = {};
  std::shared_ptr<Fingerprint> fingerprint = std::make_shared<Fingerprint>();
  std::shared_ptr<LazyTokenizer> tokenizer = std::make_shared<LazyTokenizer>();
  WeightFiles files = WeightFiles();
  std::filesystem::path source = {};  ///< Its file or directory, if it has one.
  /// As it was loaded, if a mask has been chosen since.
  std::shared_ptr<const Architecture> before_masking = {};
  /// All of the above stays on the host. This holds what another backend has made of it.
  std::shared_ptr<const Placement> placement = std::make_shared<Placement>();

  const ModelInfo& info() const { return architecture.info; }
  bool takes_frames() const { return info().input_dim > 0; }
  /// Of a vector or a frame that a stream takes.
  Index input_width() const { return takes_frames() ? info().input_dim : info().width; }
  Index output_width() const { return head.weights.outputs; }
  bool has_retention() const;
  template <class Visit>
  void for_each_mixer(const Visit& visit) const {
    for (const Layer& layer : layers) {
      for (const Mixer& mixer : layer.mixers) visit(mixer);
    }
  }
};

Model make_model(ModelData data);
/// As Model::with_backend(Backend::cpu), which only retain::cuda defines.
Model on_cpu(const Model& model);
/// Throws Error if `model` has been moved from.
const ModelData& data_of(const Model& model);
/// Returns `model`. If that takes frames, throws Error and says what it is for.
const Model& for_text(const Model& model);
/// The same, if it takes tokens.
const Model& for_frames(const Model& model);
/// As Model::tokenizer, but null if there is none that can be read.
const Tokenizer* find_tokenizer(const Model& model);

}  // namespace retain::detail
