#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "retain/attention.hpp"
#include "retain/retention.hpp"
#include "retain/sampler.hpp"
#include "retain/tokenizer.hpp"

namespace retain {

namespace detail {
struct ModelData;
struct ModelAccess;
}  // namespace detail

/// Where something runs: on a Context's threads, or on the current NVIDIA GPU.
enum class Backend { cpu, cuda };

struct ModelInfo {
  /// Whose conventions it follows: "retain", "fla", "syncdoth", "torchscale", "early-xpos",
  /// "llama", "mistral", "qwen2", "qwen3", "mamba2", "granitemoehybrid", "falcon_h1" or "qwen3_5".
  std::string dialect = {};
  Index vocabulary = 0;  ///< 0 if it takes frames.
  Index width = 0;
  Index layers = 0;
  Index parameters = 0;
  std::optional<Token> begin_token = {};
  std::vector<Token> end_tokens = {};
  /// The most tokens that its causal attention was trained to see, if the checkpoint says.
  std::optional<Index> trained_length = {};
  Sampling sampling = {};  ///< What its generation_config.json asks for.
  /// A model of frames takes `input_dim` numbers in place of a token, and gives `output_dim` in
  /// place of logits. Both are 0 in a model of text.
  Index input_dim = 0;
  Index output_dim = 0;
  /// [input_dim] each. Its input layer reads (frame − mean) / spread.
  std::vector<float> input_mean = {};
  std::vector<float> input_spread = {};
};

/// The weights of a model of text or of frames. It is immutable and cheap to copy, and any
/// number of streams and threads may share it.
class RETAIN_API Model {
 public:
  /// From a checkpoint's directory, a file that `retain convert` wrote, or the name of a repository
  /// that is in the Hugging Face cache. Throws Error if the checkpoint holds anything that would
  /// not be computed as its authors meant, or if it is damaged. Files of over 100 MiB in all are
  /// mapped, and once one of those is overwritten, each call that uses the weights throws Error.
  static Model load(const std::filesystem::path& path);
  /// From the bytes of a file that `retain convert` wrote. They are read in place, and must stay as
  /// they are while the model, a copy of it or a stream lives.
  static Model load(std::span<const std::byte> bytes);

  const ModelInfo& info() const;
  /// The one that came with it, which the first call parses. Throws Error if there is none.
  const Tokenizer& tokenizer() const;
  /// The heads and tables of one layer: of its attention, if retention runs beside that. Throws
  /// Error if there is no such layer.
  const Spec& spec(Index layer) const;
  /// The mask and slopes of a layer of softmax attention, and nothing for one of retention.
  std::optional<AttentionOptions> attention_options(Index layer) const;
  /// 16 hexadecimal digits for what it computes, which tie saved streams to it. Only the first call
  /// reads the weights.
  std::string fingerprint() const;

  /// Another Model, on the same weights, whose layers of attention all have this mask. `block` is
  /// as in AttentionOptions. Throws Error for a window or blocks if there is no such layer.
  Model with_mask(Mask mask, Index block = 0) const;

  /// Another Model, with the same fingerprint and mask, whose weights and streams lie and run
  /// there. Link retain::cuda. Throws Error, saying what is missing, if this build or this machine
  /// cannot run it. To move a stream, load in one backend the state that was saved in the other.
  Model with_backend(Backend backend) const;
  Backend backend() const;
  /// Its GPU's name. Empty on the CPU.
  std::string device_name() const;

 private:
  friend struct detail::ModelAccess;
  RETAIN_INTERNAL explicit Model(std::shared_ptr<const detail::ModelData> data);

  std::shared_ptr<const detail::ModelData> data_;
};

}  // namespace retain
