#pragma once

#include <random>
#include <vector>

#include "retain/model.hpp"

namespace retain::cli {

/// [count, input_dim], with the mean and the spread that the model expects.
template <class Engine>
std::vector<float> random_frames(const ModelInfo& info, Index count, Engine& engine) {
  std::normal_distribution<float> draw;
  std::vector<float> frames(count * info.input_dim);
  for (Index i = 0; i < std::ssize(frames); ++i) {
    const Index feature = i % info.input_dim;
    frames[i] = info.input_mean[feature] + info.input_spread[feature] * draw(engine);
  }
  return frames;
}

}  // namespace retain::cli
