// A model of random tensors, and what docs/models.md says that it computes, in float64.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "model/description.hpp"

namespace retain::test {

class PlainModel {
 public:
  /// `options` are keys of our own dialect, as JSON. The sizes are small and awkward.
  explicit PlainModel(const std::string& options);

  const Model& model() const { return model_; }
  /// [tokens, vocabulary]. It reads the tensors by name, and nothing of `model()`.
  std::vector<double> logits(std::span<const Token> tokens) const;

 private:
  using Row = std::vector<double>;
  using Rows = std::vector<Row>;

  std::vector<float> floats(const std::string& name) const;
  Rows norm(const std::string& part, detail::NormKind kind, Rows x) const;
  Rows linear(const std::string& part, const Rows& x) const;
  Rows convolved(const std::string& part, const Rows& x) const;
  Rows retention_head(const std::string& prefix, Index head, const Rows& q, const Rows& k,
                      const Rows& v) const;
  Rows mixer(const std::string& prefix, const Rows& h) const;
  Rows feed_forward(const std::string& prefix, const Rows& h) const;

  detail::Architecture options_;
  std::map<std::string, detail::Tensor> tensors_;
  Model model_;
};

}  // namespace retain::test
