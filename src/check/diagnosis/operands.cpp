#include "check/diagnosis/operands.hpp"

#include <algorithm>

namespace retain::detail {

using reference::Matrix;
using reference::Vector;

Operands::Operands(const Case& inputs, const Variant& variant, Index lane)
    : case_(inputs),
      variant_(variant),
      stream_(lane / inputs.spec.shape.heads),
      head_(lane % inputs.spec.shape.heads),
      tables_(variant.spec, head_) {
  const Index pairs = inputs.spec.shape.key_dim / 2;
  turns_ = std::ranges::any_of(std::span(variant.spec.theta).subspan(head_ * pairs, pairs),
                               [](Angle theta) { return theta.units != 0; });
}

Index Operands::chunk_start(Index token) const {
  return variant_.chunk > 0
             ? std::max<Index>(0, token - (token + variant_.chunk_offset) % variant_.chunk)
             : 0;
}

Vector Operands::query(Index m, Index stand) const {
  const Vector q = normalised(!variant_.swaps_queries_and_keys, m);
  return *variant_.spec.scale *
         with_zeta(variant_.turns_queries ? rotate(q, stand + variant_.query_shift) : q, stand);
}

Vector Operands::key(Index n) const {
  const Vector k = normalised(variant_.swaps_queries_and_keys, n);
  return with_zeta(variant_.turns_keys ? rotate(k, n) : k, variant_.key_power * n);
}

Vector Operands::value(Index n) const {
  Vector v = row_of(case_.v, n);
  round_all(variant_.inputs, v);
  return v;
}

Vector Operands::row_of(const Tensor& tensor, Index token) const {
  const View view = Case::view(tensor, stream_);
  return variant_.deals_heads_in_turn ? reference::token_of(view, head_ % view.extents.heads, token)
                                      : tables_.input(view, token);
}

Vector Operands::row_of_first_head(const Tensor& tensor, Index token) const {
  return reference::token_of(Case::view(tensor, stream_), 0, token);
}

Matrix Operands::initial_state() const {
  Matrix state = Matrix::Zero(case_.spec.shape.key_dim, case_.spec.shape.value_dim);
  if (case_.initial_state.empty() || variant_.ignores_initial_state) return state;
  std::copy_n(&case_.initial_matrix(stream_)[head_ * state.size()], state.size(), state.data());
  if (variant_.transposes_initial_state) state.transposeInPlace();
  return state;
}

Vector Operands::normalised(bool is_query, Index token) const {
  const Tensor& stated = is_query ? case_.q : case_.k;
  const std::optional<Tensor>& raw = is_query ? case_.raw_q : case_.raw_k;
  const std::optional<RowNorm>& norm = variant_.row_norm;
  Vector x = row_of(norm && raw ? *raw : stated, token);
  if (norm && (is_query ? norm->on_queries : norm->on_keys)) {
    const auto step = [&](double value) { return round_to(norm->steps, value); };
    const double squares =
        step(x.cwiseAbs2().unaryExpr(step).sum()) / (norm->takes_mean ? real(x.size()) : 1);
    if (squares > 0) x *= step(1 / std::sqrt(step(squares + norm->epsilon)));
  }
  round_all(variant_.inputs, x);
  return x;
}

Vector Operands::rotate(const Vector& x, Index token) const {
  std::uint64_t position = token - (variant_.restarts_positions ? chunk_start(token) : 0);
  if (!variant_.ignores_start_position) position += case_.position;
  const auto phase = [&, type = variant_.angles](Angle theta) {
    if (!type) return Angle{theta.units * position}.radians();
    return round_to(
        type, round_to(type, theta.radians()) * round_to(type, static_cast<double>(position)));
  };
  Vector turned = turns_ ? tables_.rotate_by(x, phase) : x;
  round_all(variant_.rotated, turned);
  return turned;
}

Vector Operands::with_zeta(const Vector& x, Index power) const {
  if (variant_.channel_log_zeta.empty()) return x;
  const Eigen::Map<const Vector> log_zeta(&variant_.channel_log_zeta[head_ * x.size()], x.size());
  return x.array() * (log_zeta.array() * real(power)).exp();
}

}  // namespace retain::detail
