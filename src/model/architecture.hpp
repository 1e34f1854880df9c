// Every choice that tells one model from another, apart from the numbers in its tensors.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ops/rows/convolution.hpp"
#include "ops/rows/pointwise.hpp"
#include "retain/model.hpp"

namespace retain::detail {

// Far above any model, and low enough that no product of sizes overflows.
constexpr Index kMostWidth = Index{1} << 22;
constexpr Index kMostLayers = 4096;
constexpr Index kMostSideMixers = 7;
/// Of a factor in a configuration, which must be finite in float32.
constexpr double kMostScale = 1e30;
/// A layer that was trained to see everything parks attention on about so many first tokens.
constexpr Index kUsualKeep = 4;

/// Which keys a layer of softmax attention sees, as in AttentionOptions.
struct Softmax {
  Mask mask = Mask::causal;
  Index block = 0;
  bool has_alibi = false;
  /// What a stream keeps by default, beside a window that the layer was trained without.
  Index keep = 0;

  bool operator==(const Softmax&) const = default;
};

// The defaults below are those of our own dialect, and part of its format for ever: files and
// fingerprints leave out a key that is at its default. A LayerNorm with a weight also has a bias.

/// How a layer mixes positions.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order of the computation.
struct MixerOptions {
  Shape heads = {};
  bool has_qkv_bias = false;
  Index convolution_taps = 0;  ///< 0 for none.
  bool has_convolution_bias = false;
  Activation convolution_activation = Activation::silu;
  Activation feature_map = Activation::identity;
  NormKind qk_norm = NormKind::none;
  PairLayout layout = PairLayout::interleaved;
  std::optional<double> scale = {};
  std::optional<Softmax> softmax = {};  ///< Empty for retention.
  bool has_tables = true;               ///< Otherwise θ and ln λ are 0.
  bool has_decay_gate = false;          ///< Each token chooses a step Δ for each head.
  double least_step = 0;
  double most_step = kMostScale;
  bool step_scales_value = false;
  bool has_delta_rule = false;
  bool divides_by_decay_sum = false;
  bool has_skip = false;  ///< A multiple of v is added to each head's output.
  NormKind head_norm = NormKind::rms;
  bool has_head_norm_weight = true;
  /// If not 0, the norm takes so many groups of channels, with a weight for each channel.
  Index norm_groups = 0;
  bool has_output_gate = true;
  bool has_gate_bias = false;
  bool is_gate_in_query = false;  ///< The query's matrix has each head's gate below its q.
  bool is_gate_before_norm = false;
  Activation gate_activation = Activation::silu;
  bool has_output_bias = false;

  bool operator==(const MixerOptions&) const = default;
};

/// Its own MixerOptions are those of every layer that is not in `other_mixers`.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order of the computation.
struct Architecture : MixerOptions {
  ModelInfo info;
  Index ffn_width = 0;  ///< 0 for layers without an FFN.
  bool ties_head = false;
  bool has_matrix_scales = false;  ///< A factor on each matrix of the layers.
  double logit_scale = 1;

  double embedding_scale = 1;
  NormKind embedding_norm = NormKind::none;
  NormKind block_norm = NormKind::rms;
  NormKind final_norm = NormKind::rms;
  double norm_epsilon = 1e-6;
  /// x ← norm(α·x + f(x)), instead of x ← α·x + f(norm(x)).
  bool is_post_norm = false;
  double residual_scale = 1;  ///< α

  std::map<Index, MixerOptions> other_mixers = {};  ///< By layer.
  /// In every layer, beside its own mixer. None has a softmax.
  std::vector<MixerOptions> side_mixers = {};

  Activation ffn_activation = Activation::silu;
  bool has_ffn_gate = true;
  bool has_ffn_bias = false;
  NormKind ffn_inner_norm = NormKind::none;

  const MixerOptions& usual_mixer() const { return *this; }
  const MixerOptions& mixer(Index layer) const {
    const auto found = other_mixers.find(layer);
    return found != other_mixers.end() ? found->second : usual_mixer();
  }

  /// Of every layer of softmax attention.
  void set_mask(Mask mask, Index block) {
    const auto set = [&](MixerOptions& options) {
      if (!options.softmax) return;
      const Softmax own = *options.softmax;
      const Index keep = own.mask == Mask::window ? own.keep : kUsualKeep;
      options.softmax = {mask, block, own.has_alibi, mask == Mask::window ? keep : 0};
    };
    set(*this);
    for (auto& [layer, options] : other_mixers) set(options);
  }
};

}  // namespace retain::detail
