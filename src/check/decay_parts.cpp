#include "check/decay_parts.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace retain::detail {

DecayParts::DecayParts(const Spec& spec)
    : log_zeta(spec.log_decay), scale_base(std::numeric_limits<double>::infinity()) {
  const Index pairs = spec.shape.key_dim / 2;
  const Index last = std::max<Index>(0, *spec.shape.rotary_dim / 2 - 1);
  const std::vector<double> usual = Spec::xpos(spec.shape, 1).log_decay;
  for (Index head = 0; head < spec.shape.heads; ++head) {
    const double* decay = &spec.log_decay[head * pairs];
    // The first and the last pair that turn give the line through the usual ln ζ.
    const double slope = last > 0 ? (decay[0] - decay[last]) / (usual[0] - usual[last]) : 0;
    const bool is_usual = std::isfinite(slope) && slope > 0;
    const double fitted = is_usual ? std::min(0.0, decay[0] - slope * usual[0])
                                   : *std::max_element(decay, decay + pairs);
    if (head == 0 && is_usual) scale_base = 1 / slope;
    log_gamma.push_back(fitted);
    for (Index pair = 0; pair < pairs; ++pair) {
      log_zeta[head * pairs + pair] = decay[pair] == fitted ? 0 : decay[pair] - fitted;
    }
  }
}

std::vector<double> DecayParts::log_decay() const {
  std::vector<double> table = log_zeta;
  const std::size_t pairs = table.size() / log_gamma.size();
  for (std::size_t i = 0; i < table.size(); ++i) table[i] += log_gamma[i / pairs];
  return table;
}

bool DecayParts::has_zeta() const {
  return std::ranges::any_of(log_zeta, [](double value) { return value != 0; });
}

double decay_sum(double log_gamma, Index t) {
  const auto terms = static_cast<double>(t + 1);
  return log_gamma == 0 ? terms : std::expm1(log_gamma * terms) / std::expm1(log_gamma);
}

}  // namespace retain::detail
