#include "check/diagnosis/mismatch.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "check/error_measures.hpp"
#include "check/gated_case.hpp"
#include "check/rounding.hpp"

namespace retain::detail {
namespace {

// Mean squares of the right values, or of their terms where those cancel.
double row_size(const Mismatch& result, Index lane, Index row) {
  const double terms = result.lane_of(result.term_sizes, lane)[row];
  return std::max(terms * terms, mean_square(result.row_of(result.ours, lane, row)));
}

double lane_size(const Mismatch& result, Index lane) {
  return std::max(mean_square(result.lane_of(result.term_sizes, lane)),
                  mean_square(result.lane_of(result.ours, lane)));
}

}  // namespace

Departure::Departure(std::span<const double> one, std::span<const double> other,
                     std::span<const double> units) {
  for (std::size_t i = 0; i < one.size(); ++i) {
    const double difference = std::abs(one[i] - other[i]) / units[i];
    mean_square += difference * difference;
    largest = std::max(largest, difference);
  }
  mean_square /= real(std::ssize(one));
}

double Departure::excess() const {
  return std::max(std::sqrt(mean_square) / kStrayOfRow, largest / kStrayOfValue);
}

void LaneDeparture::add(const Departure& row) {
  squares_ += row.mean_square;
  rows_ += 1;
  worst_row_ = std::max(worst_row_, row.excess());
}

double LaneDeparture::room(double rows) { return 1 + (kStrayOfRow - 1) / std::sqrt(rows); }

double LaneDeparture::excess() const {
  return rows_ == 0 ? 0 : std::max(std::sqrt(squares_ / rows_) / room(rows_), worst_row_);
}

std::span<const double> Mismatch::row_of(const std::vector<double>& values, Index lane,
                                         Index row) const {
  const Index channels = inputs.spec.shape.value_dim;
  return lane_of(values, lane).subspan(row * channels, channels);
}

std::span<const double> Mismatch::lane_of(const std::vector<double>& values, Index lane) const {
  const Index size = std::ssize(values) / lanes();
  return std::span(values).subspan(lane * size, size);
}

Mismatch Mismatch::without_lost_rows() const {
  const double most =
      has_gates(inputs.spec) ? runaway_size(inputs) : std::numeric_limits<double>::infinity();
  Mismatch kept = *this;
  kept.ends.resize(lanes(), rows_per_lane());
  for (Index lane = 0; lane < lanes(); ++lane) {
    const auto is_lost = [&](const std::vector<double>& values, Index row) {
      return !is_finite(row_of(values, lane, row)) || peak(row_of(values, lane, row)) > most;
    };
    Index end = 0;
    while (end < kept.ends[lane] && !is_lost(theirs, end) && !is_lost(ours, end)) ++end;
    kept.ends[lane] = end;
  }
  kept.cut_off();
  if (std::ranges::min(kept.ends) == rows_per_lane()) kept.ends.clear();
  return kept;
}

void Mismatch::cut_off() {
  const Index rows = rows_per_lane();
  const Index channels = inputs.spec.shape.value_dim;
  for (Index lane = 0; lane < lanes(); ++lane) {
    for (Index i = (lane * rows + ends[lane]) * channels; i < (lane + 1) * rows * channels; ++i) {
      theirs[i] = ours[i] = 0;
      allowed[i] = term_sizes[i / channels] = kLeastSize;
    }
  }
}

Place Mismatch::place(Index lane, Index token) const {
  return {lane / inputs.spec.shape.heads, lane % inputs.spec.shape.heads, token};
}

Departure Mismatch::departure(Index lane, Index row) const {
  return {row_of(theirs, lane, row), row_of(ours, lane, row), row_of(allowed, lane, row)};
}

Gauge Mismatch::gauge(Index lane) const {
  LaneDeparture all;
  for (Index row = 0; row < rows_per_lane(); ++row) all.add(departure(lane, row));
  const double tolerance = LaneDeparture::room(real(rows_per_lane())) *
                           std::sqrt(mean_square(lane_of(allowed, lane)) / lane_size(*this, lane));
  return {all.excess() * tolerance, tolerance};
}

Gauge Mismatch::gauge() const {
  Gauge worst = gauge(0);
  for (Index lane = 1; lane < lanes() && !std::isnan(worst.error); ++lane) {
    const Gauge own = gauge(lane);
    if (!(own.error / own.tolerance <= worst.error / worst.tolerance)) worst = own;
  }
  return worst;
}

Gauge Mismatch::plain_gauge() const {
  double worst = 0;
  for (Index lane = 0; lane < lanes(); ++lane) {
    const double size = lane_size(*this, lane);
    worst =
        std::max(worst, mean_square_distance(lane_of(theirs, lane), lane_of(ours, lane)) / size);
    for (Index row = 0; row < rows_per_lane(); ++row) {
      const double left = mean_square_distance(row_of(theirs, lane, row), row_of(ours, lane, row));
      worst = std::max(worst, left / std::max(size, row_size(*this, lane, row)) /
                                  (kStrayOfValue * kStrayOfValue));
    }
  }
  return {std::sqrt(worst), kWidestTolerance};
}

double mean_square(std::span<const double> values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
         real(std::ssize(values));
}

double mean_square_distance(std::span<const double> one, std::span<const double> other) {
  double sum = 0;
  for (std::size_t i = 0; i < one.size(); ++i) sum += (one[i] - other[i]) * (one[i] - other[i]);
  return sum / real(std::ssize(one));
}

bool is_finite(std::span<const double> values) {
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
}

std::optional<DType> hidden_type(std::span<const double> values) {
  constexpr Index kLeastEvidence = 8;  // Fewer may all be 16-bit numbers by chance.
  const auto is_telling = [](double value) { return value != 0 && std::isfinite(value); };
  if (std::ranges::count_if(values, is_telling) < kLeastEvidence) return std::nullopt;
  for (const DType type : {DType::bf16, DType::f16}) {
    const auto fits = [&](double value) {
      return !is_telling(value) || round_to(type, value) == value;
    };
    if (std::ranges::all_of(values, fits)) return type;
  }
  return std::nullopt;
}

}  // namespace retain::detail
