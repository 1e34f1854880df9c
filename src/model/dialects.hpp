// A dialect is one implementation's way to save a RetNet. Each translates config.json into a
// Blueprint, and does nothing else.
#pragma once

#include <string>

#include "io/json.hpp"
#include "model/checkpoint.hpp"
#include "retain/model.hpp"

namespace retain::detail {

/// Whole names, and for a layer what follows "`layer_prefix`N.". An empty one is not in the model.
struct TensorNames {
  std::string embedding, final_norm, head;
  std::string layer_prefix;
  std::string mixer_norm, query, key, value, gate, head_norm, output;
  std::string theta, log_decay;  ///< If empty, RetNet's own tables.
  std::string ffn_norm, ffn_gate;
  std::string ffn_up;  ///< If empty, the lower half of `ffn_gate`.
  std::string ffn_down;
};

struct Blueprint {
  ModelInfo info;
  Shape heads;
  PairLayout layout;
  std::optional<double> scale = {};
  Index ffn_width;
  float norm_epsilon;
  bool ties_head;
  TensorNames names;
};

/// Tells the dialect from the keys. Throws Error on an unknown dialect or an unsupported option.
Blueprint read_blueprint(const Json& config, const Checkpoint& checkpoint);

}  // namespace retain::detail
