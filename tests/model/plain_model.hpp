// A model of random tensors, and what docs/formats/model.md says that it computes, in float64.
#pragma once

#include <array>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "model/model_data.hpp"

namespace retain::test {

/// A layer of each kind, of which none grows: retention, a window with convolutions, and blocks
/// with ALiBi and other heads.
constexpr const char* kFixedHybrid = R"({
  "format_version": 2, "num_hidden_layers": 4, "layer_groups": [
    {"layers": [0, 3], "mixer": "attention", "mask": "window", "block": 5, "convolution_taps": 3,
     "num_heads": 4, "num_kv_heads": 4, "key_dim": 6, "value_dim": 9, "rotary_dim": 6},
    {"layers": [2], "mixer": "attention", "mask": "blockwise", "block": 7, "alibi": true,
     "num_heads": 6, "num_kv_heads": 2, "key_dim": 8, "value_dim": 17, "rotary_dim": 8,
     "pair_layout": "half", "output_gate": false, "head_norm": "none"}]})";

constexpr const char* kEverything = R"({
  "num_kv_heads": 2, "embedding_scale": 3.5, "embedding_norm": "rms", "block_norm": "layer",
  "final_norm": "layer", "norm_eps": 0.01, "post_norm": true, "residual_scale": 1.3,
  "qkv_bias": true, "convolution_taps": 3, "convolution_bias": true, "feature_map": "tanh",
  "pair_layout": "half", "scale": 0.7, "divide_by_decay_sum": true, "head_norm": "layer",
  "gate_activation": "sigmoid", "output_bias": true, "ffn_activation": "gelu", "ffn_bias": true,
  "ffn_inner_norm": "rms", "bos_token_id": 3, "eos_token_id": [4, 5]})";

/// Between them they have every option.
inline constexpr std::array kOptionSets = {
    "{}",
    kEverything,
    kFixedHybrid,
    R"({"format_version": 2, "mixer": "attention", "num_kv_heads": 2, "scale": 0.7})",
    R"({"format_version": 2, "mixer": "attention", "mask": "blockwise", "block": 6, "alibi": true,
        "num_hidden_layers": 3, "layer_groups": [
          {"layers": [0], "mixer": "retention",
           "num_heads": 4, "num_kv_heads": 4, "key_dim": 6, "value_dim": 9, "rotary_dim": 6},
          {"layers": [2], "mask": "causal", "alibi": false,
           "num_heads": 4, "num_kv_heads": 4, "key_dim": 6, "value_dim": 9, "rotary_dim": 6}]})",
    R"({"format_version": 3, "qk_norm": "layer", "num_kv_heads": 2, "feature_map": "tanh"})",
    R"({"format_version": 3, "layer_groups": [{"layers": [1], "mixer": "attention", "qk_norm": "rms",
           "num_heads": 4, "num_kv_heads": 1, "key_dim": 6, "value_dim": 9, "rotary_dim": 6}]})",
    R"({"format_version": 4, "intermediate_size": 0, "num_qk_heads": 2, "tables": false,
        "decay_gate": true, "step_scales_value": true, "min_step": 0.4, "max_step": 0.9,
        "skip": true, "norm_groups": 3, "gate_before_norm": true, "gate_bias": true,
        "convolution_taps": 2, "convolution_activation": "tanh", "logit_scale": 0.3})",
    R"({"format_version": 4, "num_kv_heads": 2, "decay_gate": true, "delta_rule": true,
        "qk_norm": "l2", "gate_in_query": true, "feature_map": "tanh", "layer_groups": [
          {"layers": [1], "decay_gate": false, "gate_in_query": false, "num_qk_heads": 1,
           "num_heads": 4, "num_kv_heads": 4, "key_dim": 6, "value_dim": 9, "rotary_dim": 6}]})",
    R"({"format_version": 4, "mixer": "attention", "matrix_scales": true, "output_bias": true,
        "side_mixers": [{"num_heads": 3, "key_dim": 4, "value_dim": 20, "convolution_taps": 2},
          {"num_heads": 2, "key_dim": 8, "value_dim": 3, "decay_gate": true, "skip": true,
           "delta_rule": true, "step_scales_value": true, "qk_norm": "l2"}]})",
    R"({"tie_word_embeddings": true, "embedding_scale": 4, "final_norm": "none"})",
    R"({"embedding_norm": "layer", "residual_scale": 0.8, "block_norm": "none"})",
    R"({"convolution_taps": 1, "feature_map": "relu2", "output_gate": false, "head_norm": "none"})",
    R"({"convolution_taps": 7, "feature_map": "gelu_pytorch_tanh", "head_norm_weight": false})",
    R"({"ffn_gate": false, "ffn_activation": "relu", "ffn_inner_norm": "layer"})",
    R"({"divide_by_decay_sum": true, "norm_eps": 0.5, "intermediate_size": 3})"};

class PlainModel {
 public:
  /// `options` are keys of our own dialect, as JSON. The sizes are small and awkward.
  explicit PlainModel(const std::string& options);

  const Model& model() const { return model_; }
  /// [tokens, vocabulary]. It reads the tensors by name, and nothing of `model()`.
  std::vector<double> logits(std::span<const Token> tokens) const;

 private:
  using Row = std::vector<double>;
  using Rows = std::vector<Row>;
  struct Inputs {
    Rows q;
    Rows k;
    Rows v;
    Rows steps = {};
    Rows betas = {};
  };

  std::vector<float> floats(const std::string& name) const;
  /// On each run of `span` channels, or with 0 on whole rows.
  Rows norm(const std::string& part, detail::NormKind kind, Rows x, Index span = 0) const;
  Rows linear(const std::string& part, const Rows& x) const;
  Rows convolved(const std::string& part, std::size_t taps, const Rows& x) const;
  Rows mixed_head(const std::string& prefix, const detail::MixerOptions& options, Index head,
                  const Inputs& inputs) const;
  Rows mixer(const std::string& prefix, const detail::MixerOptions& options, const Rows& h) const;
  Rows feed_forward(const std::string& prefix, const Rows& h) const;

  detail::Architecture options_;
  std::map<std::string, detail::Tensor> tensors_;
  Model model_;
};

}  // namespace retain::test
