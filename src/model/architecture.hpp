// Every choice that tells one model from another, apart from the numbers in its tensors.
#pragma once

#include <optional>

#include "ops/pointwise.hpp"
#include "retain/model.hpp"

namespace retain::detail {

// Far above any model, and low enough that no product of sizes overflows.
constexpr Index kMostWidth = Index{1} << 22;
constexpr Index kMostLayers = 4096;
constexpr Index kMostTaps = 64;

/// The defaults are those of our own dialect, and part of its format for ever: files and
/// fingerprints leave out a key that is at its default. A LayerNorm with a weight also has a bias.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order of the computation.
struct Architecture {
  ModelInfo info;
  Shape heads = {};
  Index ffn_width = 0;
  bool ties_head = false;

  double embedding_scale = 1;
  NormKind embedding_norm = NormKind::none;
  NormKind block_norm = NormKind::rms;
  NormKind final_norm = NormKind::rms;
  double norm_epsilon = 1e-6;
  /// x ← norm(α·x + f(x)), instead of x ← α·x + f(norm(x)).
  bool is_post_norm = false;
  double residual_scale = 1;  ///< α

  bool has_qkv_bias = false;
  Index convolution_taps = 0;  ///< 0 for none.
  bool has_convolution_bias = false;
  Activation feature_map = Activation::identity;
  PairLayout layout = PairLayout::interleaved;
  std::optional<double> scale = {};
  bool divides_by_decay_sum = false;
  NormKind head_norm = NormKind::rms;
  bool has_head_norm_weight = true;
  bool has_output_gate = true;
  Activation gate_activation = Activation::silu;
  bool has_output_bias = false;

  Activation ffn_activation = Activation::silu;
  bool has_ffn_gate = true;
  bool has_ffn_bias = false;
  NormKind ffn_inner_norm = NormKind::none;
};

}  // namespace retain::detail
