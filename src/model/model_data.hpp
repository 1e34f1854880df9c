// What a model computes, in terms that know no checkpoint format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "formats/checkpoint/weight_files.hpp"
#include "model/architecture.hpp"
#include "model/mixers/mixer_operator.hpp"
#include "model/tensor_source.hpp"

namespace retain::detail {

/// W x + b
struct Linear {
  Weights weights;
  std::vector<float> bias = {};  ///< [outputs], or empty for none
};

/// The way from the mixer's input to q, k or v: feature_map(convolution(linear(h)))
struct Projection {
  Linear linear;
  std::optional<Convolution> convolution;
  Activation feature_map;
};

/// output(f(gate(h)) ⊙ head_norm(op(query_norm(query(h)), key_norm(key(h)), value(h))))
struct Mixer {
  Projection query;            ///< To H·Dk channels
  Projection key;              ///< To kv_heads·Dk
  Projection value;            ///< To kv_heads·Dv
  Norm query_norm;             ///< Over each head's Dk channels.
  Norm key_norm;               ///< The same
  std::optional<Linear> gate;  ///< To H·Dv
  Activation gate_activation;  ///< f
  Norm head_norm;              ///< Over each head's Dv channels.
  Linear output;
  std::shared_ptr<const MixerOperator> op;
  /// [H], or empty. With these, the output at t is first divided by √(1 + γ + … + γ^t).
  std::vector<double> log_gammas;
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
  Mixer mixer;
  Norm ffn_norm;
  FeedForward ffn;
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
  std::mutex mutex;  ///< Not a once_flag: in libstdc++ that can hang after an exception.
  std::optional<std::uint64_t> value;
};

/// A model's tokenizer, which is parsed when first needed.
struct LazyTokenizer {
  std::function<Tokenizer()> load;  ///< Empty once it has been tried.
  std::filesystem::path origin;     ///< Where its files can be read again, from the root.
  std::mutex mutex;
  std::optional<Tokenizer> value;
  std::string refusal = "the model has no tokenizer";
  std::string fingerprint;  ///< Empty until it is first needed.
};

/// What the forward pass must know before it runs, worked out once for a model.
struct PassPlan {
  Index widest = 0;                       ///< Of all activations.
  std::vector<Index> unlike_layers = {};  ///< One for each kind and shape of operator.
};

/// The inside of a Model.
struct ModelData {
  Architecture architecture;
  Weights embedding = {};  ///< [vocabulary, width]
  Norm embedding_norm = {};
  std::vector<Layer> layers = {};
  Norm final_norm = {};
  Weights head = {};  ///< [vocabulary, width]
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

  const ModelInfo& info() const { return architecture.info; }
};

Model make_model(ModelData data);
/// Throws Error if `model` has been moved from.
const ModelData& data_of(const Model& model);
/// As Model::tokenizer, but null if there is none that can be read.
const Tokenizer* find_tokenizer(const Model& model);

}  // namespace retain::detail
