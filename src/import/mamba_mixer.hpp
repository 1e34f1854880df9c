// The mixer of Mamba-2 (Dao and Gu, 2024), as transformers has it in each model that uses it.
//
// It is retention with q = C, k = B, v = Δ·x and g = Δ·A, to which D·x is added.
#pragma once

#include <array>
#include <string>

#include "formats/json.hpp"
#include "import/translation.hpp"
#include "model/architecture.hpp"

namespace retain::detail {

/// Each dialect has its own names and defaults for these.
struct MambaKeys {
  struct Size {
    const char* key;
    std::optional<Index> fallback;  ///< None for a head's size that follows from the others.
  };
  Size heads;
  Size head_dim;
  Size state;
  Size groups;
  const char* taps;
  const char* convolution_bias;
  const char* input_bias;
  const char* output_bias;
};

/// Those of Granite and Falcon-H1, but for the last.
constexpr MambaKeys hybrid_mamba_keys(const char* output_bias) {
  return {{"mamba_n_heads", 128}, {"mamba_d_head", {}}, {"mamba_d_state", 256},
          {"mamba_n_groups", 1},  "mamba_d_conv",       "mamba_conv_bias",
          "mamba_proj_bias",      output_bias};
}

/// The channels of all heads, from a key such as `expand`.
Index read_expanded(const Json& expand, Index width);

/// With the gate before a norm on each group. `channels` are those of all heads.
MixerOptions read_mamba_mixer(const Json& config, const MambaKeys& keys, Index channels);

/// Factors on the input, and then on z, x, B, C and Δ.
struct MambaMultipliers {
  double input = 1;
  std::array<double, 5> parts = {};
};

/// `theirs` and `ours` are the mixer's prefixes within the layer.
void move_mamba_mixer(const Translation& layer, const std::string& theirs, const std::string& ours,
                      const MixerOptions& mixer, Index width,
                      const std::optional<MambaMultipliers>& multipliers = {});

}  // namespace retain::detail
