#pragma once

#include "model/model_data.hpp"
#include "retain/stream.hpp"
#include "support/files.hpp"

namespace retain::test {

/// Largest difference over largest value, for logits against another implementation's.
constexpr double kLogitTolerance = 1e-4;

inline std::vector<Token> input_ids(const fs::path& file) {
  const std::vector<Index> ids = TensorFile::load(file).at("input_ids").integers();
  return {ids.begin(), ids.end()};
}

inline Floats expected_logits(const fs::path& file) {
  return TensorFile::load(file).at("logits").floats();
}

inline Floats logits_of(Context& context, const Model& model, std::span<const Token> tokens,
                        Form form = Form::chunkwise) {
  Floats logits(tokens.size() * model.info().vocabulary);
  Stream(model, {.form = form}).feed(context, tokens, logits);
  return logits;
}

}  // namespace retain::test
