#pragma once

#include <span>

#include "model/description.hpp"

namespace retain::detail {

/// The model's arithmetic, on pieces of at most a given length, in a context's workspace.
class ForwardPass {
 public:
  /// Allocates, if the context has to grow. Nothing after this does, or throws.
  ForwardPass(const Description& model, Context& context, Index most_tokens, Form form);

  /// Advances one state per layer, and returns the last layer's output, [tokens, width].
  Activations run_layers(std::span<const Token> tokens, std::span<State> states);

  /// From rows of that output, their logits, [rows, vocabulary].
  void predict(const Activations& x, float* logits);

 private:
  void add_retention(const Mixer& mixer, State& state, const Activations& h, const Activations& x);
  void add_feed_forward(const FeedForward& ffn, const Activations& h, const Activations& x);
  Activations project_into(int buffer, const Activations& x, const Weights& weights);
  Activations activations(int buffer, Index count, Index width) const;

  const Description& model_;
  Context& context_;
  Engine& engine_;
  Form form_;
  Index buffer_floats_;
  float* workspace_;
};

}  // namespace retain::detail
