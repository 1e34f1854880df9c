#pragma once

#include "support/logits.hpp"

namespace retain::test {

/// A tiny model whose streams hold all that a stream can: matrices and convolution inputs.
inline fs::path small_model() { return test_data() / "golden/models/fla_conv_layers"; }

/// Retention, and then a layer of causal attention.
inline fs::path fla_hybrid() { return test_data() / "golden/models/fla_hybrid_attention"; }

inline Model with_trained_length(const Model& model, Index length) {
  detail::ModelData description = detail::data_of(model);
  description.architecture.info.trained_length = length;
  return detail::make_model(std::move(description));
}

inline std::vector<Token> some_tokens(const Model& model, Index count, Index seed = 0) {
  std::vector<Token> tokens(count);
  for (Index t = 0; t < count; ++t) {
    tokens[t] = static_cast<Token>((t * t * 37 + t + seed * 11) % model.info().vocabulary);
  }
  return tokens;
}

/// Whether the two stand at one place, and give the same bits there and from there on.
inline testing::AssertionResult go_on_alike(Context& context, Stream a, Stream b) {
  if (a.position() != b.position()) return testing::AssertionFailure() << "positions differ";
  for (const Index count : {0, 1, 16}) {
    const std::vector<Token> tokens = some_tokens(a.model(), count, 9);
    if (auto same = same_bits(a.feed(context, tokens), b.feed(context, tokens)); !same) {
      return same << " after " << count << " more";
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace retain::test
