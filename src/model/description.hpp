// What a model computes, in terms that know no checkpoint format.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ops/pointwise.hpp"
#include "ops/product.hpp"
#include "retain/model.hpp"

namespace retain::detail {

/// W_output · (SiLU(W_gate x) ⊙ head_norm(retention(W_query x, W_key x, W_value x)))
struct Mixer {
  Weights query;                ///< [H·Dk, width]
  Weights key;                  ///< [kv_heads·Dk, width]
  Weights value;                ///< [kv_heads·Dv, width]
  std::optional<Weights> gate;  ///< [H·Dv, width]
  RmsNorm head_norm;            ///< Over each head's Dv channels.
  Weights output;               ///< [width, H·Dv]
  Retention retention;
};

/// W_down · (SiLU(W_gate x) ⊙ W_up x)
struct FeedForward {
  Weights gate;  ///< [F, width]
  Weights up;    ///< [F, width]
  Weights down;  ///< [width, F]
};

struct Layer {
  RmsNorm mixer_norm;
  Mixer mixer;
  RmsNorm ffn_norm;
  FeedForward ffn;
};

struct Description {
  ModelInfo info;
  Weights embedding = {};  ///< [vocabulary, width]
  std::vector<Layer> layers = {};
  RmsNorm final_norm = {};
  Weights head = {};  ///< [vocabulary, width]
  /// Keeps alive what the weights point into.
  std::vector<std::shared_ptr<const void>> storage = {};
};

}  // namespace retain::detail
