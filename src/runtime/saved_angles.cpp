#include "runtime/saved_angles.hpp"

#include <algorithm>
#include <cmath>

namespace retain::detail {

/// How far saved keys may stand from where this machine would have turned them.
constexpr double kMostTurnsApart = 1e-6;

void write_angles(StateWriter& file, const std::string& name, const Spec& spec) {
  const Index pairs = spec.shape.key_dim / 2;
  const bool heads_agree =
      std::equal(spec.theta.begin() + pairs, spec.theta.end(), spec.theta.begin());
  const Index rows = heads_agree ? 1 : spec.shape.heads;
  std::vector<std::uint64_t> units(rows * pairs);
  std::ranges::transform(std::span(spec.theta).first(units.size()), units.begin(), &Angle::units);
  file.add(name, {rows, pairs}, std::move(units));
}

void require_same_angles(const StateReader& file, const std::string& name, const Spec& spec) {
  const Index pairs = spec.shape.key_dim / 2;
  const Index rows = file.file().at(name).size() == pairs ? 1 : spec.shape.heads;
  const std::vector<std::uint64_t> saved = file.get<std::uint64_t>(name, {rows, pairs});
  const auto position = file.number<std::uint64_t>("position");
  for (std::size_t i = 0; i < spec.theta.size(); ++i) {
    const auto units = static_cast<std::int64_t>(saved[i % saved.size()] - spec.theta[i].units);
    const double turns =
        std::abs(static_cast<double>(units)) * 0x1p-64 * static_cast<double>(position);
    require(turns <= kMostTurnsApart, file.file().path.native(),
            " was saved with slightly different angles, which are ", turns,
            " turns apart at its position, ", position, "; use those in its tensor ", name);
  }
}

}  // namespace retain::detail
