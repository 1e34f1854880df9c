#include "check/diagnosis/least_squares.hpp"

#include <Eigen/Cholesky>
#include <array>
#include <cmath>
#include <numeric>

namespace retain::detail {
namespace {

constexpr int kMostSteps = 12;
constexpr double kDerivativeStep = 1e-7;
/// A longer step in θ, in radians, may land beside another minimum.
constexpr double kLongestTurn = 0.4;
/// Marquardt's, tried in turn until a step helps.
constexpr std::array kDampings = {1e-9, 0.03, 1.0, 5.0, 25.0};

void move_entry(Variant& variant, const Entry& entry, double by) {
  Spec& spec = variant.spec;
  const Index pairs = spec.shape.key_dim / 2;
  switch (entry.table) {
    case Table::theta:
      for (Index head = 0; head < spec.shape.heads; ++head) {
        spec.theta[head * pairs + entry.index].units += Angle::from_radians(by).units;
      }
      break;
    case Table::gamma:
      for (Index pair = 0; pair < pairs; ++pair) spec.log_decay[entry.index * pairs + pair] += by;
      break;
    case Table::gate:
      variant.gate.factors.resize(spec.shape.heads, 1);
      variant.gate.factors[entry.index] += by;
      break;
    case Table::scale:
      *spec.scale *= 1 + by;
  }
}

double sum_of_products(const std::vector<double>& one, const std::vector<double>& other) {
  return std::inner_product(one.begin(), one.end(), other.begin(), 0.0);
}

/// JᵀJ · step = Jᵀ · left, where J is the slope of the variant's output by each entry.
struct NormalEquations {
  NormalEquations(const FittedRows& rows, const Variant& variant, std::span<const Entry> entries)
      : matrix(Eigen::MatrixXd::Zero(std::ssize(entries), std::ssize(entries))),
        along(Eigen::VectorXd::Zero(std::ssize(entries))) {
    for (const Sample::Lane& lane : rows.lanes) {
      const FittedRows own = {rows.output, {&lane, 1}, rows.tokens};
      const std::vector<double> left = own.left_by(variant);
      squares += sum_of_products(left, left);
      std::vector<std::vector<double>> slopes(entries.size());
      for (Index i = 0; i < std::ssize(entries); ++i) {
        const bool is_of_head = entries[i].table == Table::gamma || entries[i].table == Table::gate;
        if (is_of_head && entries[i].index != lane.index % variant.spec.shape.heads) continue;
        Variant moved = variant;
        move_entry(moved, entries[i], kDerivativeStep);
        slopes[i] = own.left_by(moved);
        for (std::size_t c = 0; c < left.size(); ++c) {
          slopes[i][c] = (left[c] - slopes[i][c]) / kDerivativeStep;
        }
        along[i] += sum_of_products(slopes[i], left);
        for (Index j = 0; j <= i; ++j) matrix(i, j) += sum_of_products(slopes[j], slopes[i]);
      }
    }
  }

  Eigen::VectorXd step(double damping) const {
    Eigen::MatrixXd damped = matrix;
    damped.diagonal() *= 1 + damping;
    return damped.ldlt().solve(along);
  }

  Eigen::MatrixXd matrix;  ///< Its lower half
  Eigen::VectorXd along;
  double squares = 0;
};

std::optional<Variant> after_step(Variant variant, std::span<const Entry> entries,
                                  const Eigen::VectorXd& step) {
  for (Index i = 0; i < step.size(); ++i) {
    if (entries[i].table == Table::theta && !(std::abs(step[i]) <= kLongestTurn)) return {};
    move_entry(variant, entries[i], step[i]);
  }
  return variant;
}

}  // namespace

std::vector<double> FittedRows::left_by(const Variant& variant) const {
  std::vector<double> left;
  for (const Sample::Lane& lane : lanes) {
    Imitation imitation(output.inputs, variant, lane.index);
    for (std::size_t i = 0; i < tokens.size() && output.has_row(lane.index, tokens[i]); ++i) {
      const std::span<const double> theirs = output.row_of(output.theirs, lane.index, tokens[i]);
      const std::vector<double> row = imitation.output(tokens[i]);
      const double unit = std::sqrt(mean_square(lane.rows[i].allowed));
      for (std::size_t c = 0; c < row.size(); ++c) left.push_back((theirs[c] - row[c]) / unit);
    }
  }
  return left;
}

double FittedRows::share_left_by(const Variant& variant) const {
  double size = 0;
  for (const Sample::Lane& lane : lanes) {
    for (std::size_t i = 0; i < tokens.size() && output.has_row(lane.index, tokens[i]); ++i) {
      size += mean_square(output.row_of(output.theirs, lane.index, tokens[i])) /
              mean_square(lane.rows[i].allowed);
    }
  }
  const std::vector<double> left = left_by(variant);
  return sum_of_products(left, left) / real(output.inputs.spec.shape.value_dim) / size;
}

Variant fit_entries(const FittedRows& rows, Variant start, std::span<const Entry> entries,
                    double stalled) {
  for (int steps = 0; steps < kMostSteps; ++steps) {
    const NormalEquations equations(rows, start, entries);
    const double before = equations.squares;
    if (!(equations.step(kDampings[0]).dot(equations.along) > (1 - stalled) * before)) break;
    double after = before;
    for (const double damping : kDampings) {
      std::optional<Variant> next = after_step(start, entries, equations.step(damping));
      if (!next) continue;
      const std::vector<double> left = rows.left_by(*next);
      if (!(sum_of_products(left, left) < before)) continue;
      after = sum_of_products(left, left);
      start = std::move(*next);
      break;
    }
    if (!(after < stalled * before)) break;
  }
  return start;
}

}  // namespace retain::detail
