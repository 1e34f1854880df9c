#pragma once

#include "check/diagnosis/variant.hpp"
#include "reference/head.hpp"

namespace retain::detail {

template <class Values>
void round_all(std::optional<DType> type, Values& values) {
  if (!type) return;
  for (Index i = 0; i < values.size(); ++i) values.data()[i] = round_to(type, values.data()[i]);
}

/// One head's inputs, as a variant prepares them. The case and the variant must outlive it.
class Operands {
  using Vector = reference::Vector;

 public:
  /// `lane` counts the heads of all streams.
  Operands(const Case& inputs, const Variant& variant, Index lane);

  const reference::Head& tables() const { return tables_; }
  Index head() const { return head_; }
  Index chunk_start(Index token) const;

  /// Rotated and scaled, as if it stood at token `stand`.
  Vector query(Index m, Index stand) const;
  Vector query(Index m) const { return query(m, m); }
  Vector key(Index n) const;  ///< Rotated
  Vector value(Index n) const;
  /// This head's row of any of the case's inputs, as it is.
  Vector row_of(const Tensor& tensor, Index token) const;
  Vector row_of_first_head(const Tensor& tensor, Index token) const;
  reference::Matrix initial_state() const;

 private:
  /// A row of the case's q, or else of its k.
  Vector normalised(bool is_query, Index token) const;
  Vector rotate(const Vector& x, Index token) const;
  Vector with_zeta(const Vector& x, Index power) const;

  const Case& case_;
  const Variant& variant_;
  Index stream_;
  Index head_;
  reference::Head tables_;
  bool turns_;
};

}  // namespace retain::detail
