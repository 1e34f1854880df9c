// The keys of our own dialect, for its reader and its writer.
#pragma once

#include <array>

#include "base/names.hpp"
#include "model/architecture.hpp"

namespace retain::detail {

/// Version 2 added `mixer`, with its mask, and `layer_groups`. Version 3 added `qk_norm`, `keep`,
/// `trained_length` and `sampling`. Version 4 added gates, `side_mixers` and layers without an FFN.
/// Version 5 added `input_dim` and `output_dim`.
/// A file of an earlier version may hold a later key too, and must go on meaning what it did.
constexpr Index kDialectVersion = 5;
constexpr auto kNorms = std::to_array<Named<NormKind>>(
    {{"none", NormKind::none}, {"rms", NormKind::rms}, {"layer", NormKind::layer}});
/// Only `qk_norm` may have this one, from version 4 on.
constexpr std::string_view kL2Norm = "l2";
/// By whether it has a softmax.
constexpr auto kMixers = std::to_array<Named<bool>>({{"retention", false}, {"attention", true}});

/// Calls `visit(key, member)` for each option that has a default, which is that of Architecture.
template <class Visit>
void for_each_option(Index version, const Visit& visit) {
  visit("tie_word_embeddings", &Architecture::ties_head);
  visit("embedding_scale", &Architecture::embedding_scale);
  visit("embedding_norm", &Architecture::embedding_norm);
  visit("block_norm", &Architecture::block_norm);
  visit("final_norm", &Architecture::final_norm);
  visit("norm_eps", &Architecture::norm_epsilon);
  visit("post_norm", &Architecture::is_post_norm);
  visit("residual_scale", &Architecture::residual_scale);
  visit("ffn_activation", &Architecture::ffn_activation);
  visit("ffn_gate", &Architecture::has_ffn_gate);
  visit("ffn_bias", &Architecture::has_ffn_bias);
  visit("ffn_inner_norm", &Architecture::ffn_inner_norm);
  if (version < 4) return;
  visit("matrix_scales", &Architecture::has_matrix_scales);
  visit("logit_scale", &Architecture::logit_scale);
}

/// The same for those that a group of layers may have for itself.
template <class Visit>
void for_each_mixer_option(Index version, const Visit& visit) {
  visit("qkv_bias", &MixerOptions::has_qkv_bias);
  visit("convolution_taps", &MixerOptions::convolution_taps);
  visit("convolution_bias", &MixerOptions::has_convolution_bias);
  visit("feature_map", &MixerOptions::feature_map);
  visit("pair_layout", &MixerOptions::layout);
  visit("scale", &MixerOptions::scale);
  visit("divide_by_decay_sum", &MixerOptions::divides_by_decay_sum);
  visit("head_norm", &MixerOptions::head_norm);
  visit("head_norm_weight", &MixerOptions::has_head_norm_weight);
  visit("output_gate", &MixerOptions::has_output_gate);
  visit("gate_activation", &MixerOptions::gate_activation);
  visit("output_bias", &MixerOptions::has_output_bias);
  if (version < 4) return;
  visit("convolution_activation", &MixerOptions::convolution_activation);
  visit("tables", &MixerOptions::has_tables);
  visit("decay_gate", &MixerOptions::has_decay_gate);
  visit("min_step", &MixerOptions::least_step);
  visit("max_step", &MixerOptions::most_step);
  visit("step_scales_value", &MixerOptions::step_scales_value);
  visit("delta_rule", &MixerOptions::has_delta_rule);
  visit("skip", &MixerOptions::has_skip);
  visit("gate_bias", &MixerOptions::has_gate_bias);
  visit("gate_in_query", &MixerOptions::is_gate_in_query);
  visit("gate_before_norm", &MixerOptions::is_gate_before_norm);
}

}  // namespace retain::detail
