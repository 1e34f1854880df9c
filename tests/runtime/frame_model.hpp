// A tiny model of frames, and what NumPy gives for it in float64.
#pragma once

#include "support/logits.hpp"

namespace retain::test {

constexpr Index kInputDim = 5;
constexpr Index kOutputDim = 3;

inline fs::path frame_model() { return test_data() / "frames/model"; }

/// `frames` or `outputs`: 210 rows, which is more than one pass.
inline Floats recorded(const char* name) {
  return TensorFile::load(test_data() / "frames/expected.safetensors").at(name).floats();
}

inline Floats predicted(Context& context, Stream& stream, std::span<const float> frames) {
  Floats outputs(frames.size() / kInputDim * kOutputDim);
  stream.predict(context, frames, outputs);
  return outputs;
}

}  // namespace retain::test
