#include "check/diagnosis/rehearsal.hpp"

#include <algorithm>
#include <cmath>

#include "check/diagnosis/sample.hpp"

namespace retain::detail {
namespace {

/// A wrong port has roundings of its own, as in a normaliser.
constexpr double kSlackOfFit = 1.5;
/// The errors of a state that runs away all point one way.
constexpr double kRoomOfRunaway = 3;
// A row costs as much as this many keys before it has any, and a head this many before any row.
constexpr Index kKeysPerRow = 20;
constexpr Index kKeysPerHead = 100;
/// A step of a recurrence costs as much as this many keys for each channel of v.
constexpr Index kKeysPerStep = 2;

/// The allowance, widened where their values are larger. A value that happens to be small is as
/// uncertain as the others in a row that is far off.
std::vector<double> widened_allowance(const Mismatch& output) {
  const auto channels = static_cast<std::size_t>(output.inputs.spec.shape.value_dim);
  std::vector<double> units = output.allowed;
  for (std::size_t first = 0; first < units.size(); first += channels) {
    const double distance = mean_square_distance(std::span(output.theirs).subspan(first, channels),
                                                 std::span(output.ours).subspan(first, channels));
    for (std::size_t i = first; i < first + channels; ++i) {
      const double size = std::sqrt(output.theirs[i] * output.theirs[i] + distance);
      units[i] = std::hypot(units[i], output.precision.unit(0) * size);
    }
  }
  return units;
}

}  // namespace

Rehearsal::Rehearsal(const Mismatch& output, const Place& first)
    : output_(output),
      first_(first),
      rows_(affordable_rows(output.inputs)),
      units_(widened_allowance(output)) {
  // The cheap rows come first, and then the one that most wrong guesses miss.
  std::vector<Index> probes;
  for (Index token = 1; token < first.token; token *= 4) probes.push_back(token);
  probes.push_back(first.token);
  std::erase_if(rows_, [&](Index row) { return std::ranges::binary_search(probes, row); });
  rows_.insert(rows_.begin(), probes.begin(), probes.end());
  for (Index lane = 0; lane < output.lanes(); ++lane) {
    for (const Index token : rows_) {
      unexplained_ += left_by(output.row_of(output.ours, lane, token), lane, token);
    }
  }
}

std::optional<Rehearsal::Residual> Rehearsal::residual(const Mistake& mistake, double bound) {
  const Shape& shape = output_.inputs.spec.shape;
  const double room = output_.ends.empty() ? 1 : kRoomOfRunaway;
  Contest contest;
  double relative = 0;
  for (Index step = 0; step < output_.lanes(); ++step) {
    const Index lane = (first_.stream * shape.heads + first_.head + step) % output_.lanes();
    Imitation imitation(output_.inputs, mistake.variant, lane);
    LaneDeparture departure;
    double left = 0;
    double size = 0;
    Index reached = -1;
    work_ += real(kKeysPerHead * shape.key_dim);
    for (const Index token : rows_) {
      if (!output_.has_row(lane, token)) continue;
      const Index steps = std::max<Index>(0, token - reached);
      reached += steps;
      work_ += real(shape.key_dim) * real(has_gates(output_.inputs.spec)
                                              ? steps * kKeysPerStep * shape.value_dim
                                              : token + (steps + 1) * kKeysPerRow);
      const std::span<const double> theirs = output_.row_of(output_.theirs, lane, token);
      const Imitation::Row row = mistake.is_noise() ? Imitation::Row{imitation.output(token)}
                                                    : imitation.row(token, output_.precision);
      if (!mistake.is_noise()) {
        const Departure own(theirs, row.values, row.allowed);
        if (!(own.excess() <= room * kSlackOfFit)) return std::nullopt;
        departure.add(own);
      }
      const std::span<const double> ours = output_.row_of(output_.ours, lane, token);
      contest.add(Departure(row.values, ours, output_.row_of(units_, lane, token)).mean_square,
                  left_by(ours, lane, token), left_by(row.values, lane, token));
      if (!(contest.squares_left() < bound)) return std::nullopt;
      left += mean_square_distance(theirs, row.values);
      size += std::max(mean_square(theirs), kLeastSize * kLeastSize);
    }
    relative = std::max(relative, std::sqrt(left / size));
    if (departure.excess() > room * kSlackOfFit || relative > room * kWidestTolerance) {
      return std::nullopt;
    }
  }
  if (!(contest.gain() >= kBetterFit)) return std::nullopt;
  return Residual{contest.squares_left(), relative};
}

double Rehearsal::squares_left_by(const Variant& variant) const {
  double squares = 0;
  for (Index lane = 0; lane < output_.lanes(); ++lane) {
    Imitation imitation(output_.inputs, variant, lane);
    for (const Index token : rows_) {
      if (output_.has_row(lane, token)) squares += left_by(imitation.output(token), lane, token);
    }
  }
  return squares;
}

double Rehearsal::left_by(std::span<const double> row, Index lane, Index token) const {
  return Departure(output_.row_of(output_.theirs, lane, token), row,
                   output_.row_of(units_, lane, token))
      .mean_square;
}

}  // namespace retain::detail
