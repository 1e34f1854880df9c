#pragma once

#include <optional>

#include "check/diagnosis/operands.hpp"
#include "check/diagnosis/rounded_squares.hpp"

namespace retain::detail {

/// One head of a variant of retention in float64, from the first token on. It holds the state at
/// the start of a chunk apart from that chunk's tokens, since a port may treat the two differently.
/// What it is given must outlive it.
class Recurrence {
  using Matrix = reference::Matrix;
  using Vector = reference::Vector;

 public:
  /// With no `precision`, it leaves allowances empty.
  Recurrence(const Case& inputs, const Variant& variant, Index lane, const Precision* precision);

  struct Row {
    Vector values;
    Vector allowed = {};
  };
  /// The output of the next token.
  Row advance();

  // After the last token so far, as [Dk, Dv].
  Matrix state() const;
  Matrix state_allowance() const { return squares_->state_allowance(); }

 private:
  /// Nothing if a zero stands in for it.
  std::optional<Index> source_of(Index token, const Delay& delay) const;
  Vector ruled_value() const;
  Vector stated_gate(Index token) const;
  Vector summed_gate();
  Vector next_decay();
  void decay(const Vector& lambda);
  Vector read_carried(const Vector& x, bool is_decayed = true) const;
  Vector read_chunk(const Vector& x, bool is_decayed = true) const;
  Vector read_output(const Vector& q) const;
  Vector predict(const Vector& k) const;
  void apply_delta_rule(StateUpdate& update);
  void fold();

  const Case& case_;
  const Variant& variant_;
  const Precision* precision_;
  Operands operands_;
  Vector table_decay_;
  Index token_ = 0;
  Vector gate_sum_;  ///< Since the start of the variant's chunk

  Matrix carried_;
  // By how much its rows and its columns have decayed since the chunk began.
  Vector row_decay_;
  Vector column_decay_;
  // The first `pending_` rows are the chunk's tokens.
  Index pending_ = 0;
  Matrix keys_;
  Matrix decayed_keys_;
  Matrix writes_;
  Matrix first_order_writes_;  ///< Corrected by the carried state alone, if the variant needs them.

  std::optional<RoundedSquares> squares_;
};

}  // namespace retain::detail
