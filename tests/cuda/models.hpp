#pragma once

#include "cuda/device.hpp"
#include "model/plain_model.hpp"
#include "retain/state_file.hpp"
#include "runtime/streams.hpp"

namespace retain::test {

/// Every kind of memory in one layer: a cache that grows, a gated state and a convolution's tail.
constexpr const char* kEveryMemory = R"({
  "format_version": 4, "num_hidden_layers": 1, "intermediate_size": 0, "mixer": "attention",
  "num_heads": 2, "num_kv_heads": 1, "side_mixers": [
    {"num_heads": 1, "key_dim": 4, "value_dim": 6, "convolution_taps": 3, "decay_gate": true}]})";

class ModelTest : public DeviceTest {
 protected:
  static Model on_gpu(const Model& model) { return model.with_backend(Backend::cuda); }
  static Model every_memory() { return on_gpu(PlainModel(kEveryMemory).model()); }

  Floats fed(Stream& stream, std::span<const Token> tokens) {
    const std::span<const float> logits = stream.feed(host, tokens);
    return {logits.begin(), logits.end()};
  }

  Context host;
};

}  // namespace retain::test
