// The xPos paper's score by distance, s[n], and the attention resolution that follows from it:
//
//     R(s) = Σ_n e^s[n] · (e^s[n] − e^s[n+1]) / (Σ_n e^s[n])²
//
// It links from retain::check.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "retain/case.hpp"

namespace retain {

/// 1 for a one-hot curve and 0 for a flat one. A score of −∞ is a distance that the mask hides.
RETAIN_API double attention_resolution(std::span<const double> scores);

/// One way to encode position.
struct RETAIN_API Encoding {
  std::string name;   ///< "rope", "xpos" or "alibi"
  std::string label;  ///< As it is usually written.
  std::vector<double> scores = {};
  /// The shares of the pairs that make a whole turn within the length, and of the others.
  std::vector<double> fast = {};
  std::vector<double> slow = {};
  std::vector<double> blockwise_scores = {};

  /// Over the farther half of the distances, the root mean square of a share.
  static double far_size(std::span<const double> share);
};

struct Resolution {
  Index length;
  Index block;
  double scale;
  Index fast_pairs = 0;    ///< In the first head.
  Index query_stride = 1;  ///< Above 1 if queries were sampled.
  std::vector<Encoding> encodings = {};
  Index key_dim = 0;
};

/// Without data: s[n] = scale · Σ_i cos(n·θ_i) · ζ_i^n, and for ALiBi the bias, over the heads.
/// The preset is xPos, the scale is 1 unless it is given, and a block is a quarter of the length.
RETAIN_API Resolution expected_resolution(const Shape& shape, CaseOptions settings, Index length,
                                          std::optional<Index> chosen_block = {});

/// The mean of the scores that each encoding would give a case's q and k. It takes the case's θ,
/// and its ζ, slopes and blocks if it has them. The length is by default all its tokens.
RETAIN_API Resolution measured_resolution(const std::filesystem::path& case_file,
                                          const CaseOptions& overrides = {},
                                          std::optional<Index> chosen_length = {},
                                          std::optional<Index> chosen_block = {});

/// One layer of a model, on a text.
struct LayerScores {
  std::optional<AttentionOptions> attention;  ///< Empty for retention.
  std::vector<double> scores;  ///< s[n], over the heads and the queries that see that far
};

/// Runs each sequence through the model, from its start. They have one length, which is that of s.
/// `keep` is as in StreamOptions. Kept tokens that a window has left behind are no part of s.
RETAIN_API std::vector<LayerScores> model_scores(Context& context, const Model& model,
                                                 const std::vector<std::vector<Token>>& sequences,
                                                 std::optional<Index> keep = {});

/// The curves without and with blocks, and RoPE's and xPos's split by speed.
RETAIN_API std::string to_svg(const Resolution& resolution);
/// A line for each layer, of up to five that are evenly spaced.
RETAIN_API std::string to_svg(const std::vector<LayerScores>& layers);

}  // namespace retain
