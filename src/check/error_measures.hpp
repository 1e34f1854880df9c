// How far one array is from another of the same size. Both measures are NaN if a difference is,
// so that `error <= tolerance` fails. Expected values count as being of size `floor` at least.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

namespace retain::detail {

/// ‖actual − expected‖ / ‖expected‖
template <class Actual, class Expected>
double relative_error(const Actual& actual, const Expected& expected, double floor = 0) {
  double difference = 0;
  double size = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double value = expected[i];
    difference += (actual[i] - value) * (actual[i] - value);
    size += value * value;
  }
  size = std::max(size, floor * floor * static_cast<double>(expected.size()));
  return difference == 0 ? 0 : std::sqrt(difference / size);
}

/// The largest size among `values`, and `floor` at least.
template <class Values>
double peak(const Values& values, double floor = 0) {
  for (const double value : values) floor = std::max(floor, std::abs(value));
  return floor;
}

/// The largest difference over the largest expected value.
template <class Actual, class Expected>
double peak_error(const Actual& actual, const Expected& expected, double floor = 0) {
  double difference = 0;
  double size = floor;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double value = expected[i];
    if (std::isnan(actual[i] - value)) return std::nan("");
    difference = std::max(difference, std::abs(actual[i] - value));
    size = std::max(size, std::abs(value));
  }
  return difference == 0 ? 0 : difference / size;
}

}  // namespace retain::detail
