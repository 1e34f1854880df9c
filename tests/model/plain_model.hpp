// A model of random tensors, and what docs/formats/model.md says that it computes, in float64.
#pragma once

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
