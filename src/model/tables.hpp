// θ and ln λ as our own dialect stores them, [H, Dk/2].
#pragma once

#include <span>
#include <string>

#include "io/tensor.hpp"

namespace retain::detail {

/// U64, in Angle's units.
Tensor theta_tensor(const Spec& spec);
/// F64
Tensor log_decay_tensor(const Spec& spec);

/// Throws Error, starting with `label`, unless each is the logarithm of a number from 0 to 1.
void require_log_decays(const std::string& label, std::span<const double> log_decays);

}  // namespace retain::detail
