#include "check/diagnosis/mismatch.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "check/diagnosis/variant.hpp"
#include "check/error_measures.hpp"

namespace retain::detail {

std::span<const double> Mismatch::row_of(const std::vector<double>& values, Index lane,
                                         Index row) const {
  const Index channels = inputs.spec.shape.value_dim;
  return lane_of(values, lane).subspan(row * channels, channels);
}

std::span<const double> Mismatch::lane_of(const std::vector<double>& values, Index lane) const {
  const Index size = std::ssize(values) / lanes();
  return std::span(values).subspan(lane * size, size);
}

double Mismatch::size_of(const std::vector<double>& values, Index lane) const {
  return peak(lane_of(values, lane), peak(lane_of(term_sizes, lane)));
}

Place Mismatch::place(Index lane, Index token) const {
  return {lane / inputs.spec.shape.heads, lane % inputs.spec.shape.heads, token};
}

double Mismatch::error(Index lane) const {
  const double largest =
      peak_error(lane_of(theirs, lane), lane_of(ours, lane), size_of(ours, lane));
  if (!is_narrow()) return largest;
  const std::span<const double> sizes = lane_of(term_sizes, lane);
  const double floor = std::sqrt(
      std::inner_product(sizes.begin(), sizes.end(), sizes.begin(), 0.0) / real(rows_per_lane()));
  return std::max(largest / kStray,
                  relative_error(lane_of(theirs, lane), lane_of(ours, lane), floor));
}

double Mismatch::error() const {
  double worst = 0;
  for (Index lane = 0; lane < lanes() && !std::isnan(worst); ++lane) {
    if (const double own = error(lane); !(own <= worst)) worst = own;
  }
  return worst;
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
