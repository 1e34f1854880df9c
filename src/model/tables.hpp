// θ and ln λ, [H, Dk/2], and ALiBi's slopes, [H], as our own dialect stores them.
#pragma once

#include <span>
#include <string>

#include "formats/tensor.hpp"

namespace retain::detail {

struct Tables {
  explicit Tables(const Spec& spec);

  Tensor theta;      ///< U64, in Angle's units
  Tensor log_decay;  ///< F64
};

/// Throws Error, starting with `label`, unless each is the logarithm of a number from 0 to 1.
void require_log_decays(const std::string& label, std::span<const double> log_decays);

/// F64
Tensor table_of_slopes(const std::vector<double>& slopes);
/// Throws Error, starting with `label`, unless each is finite in float32.
void require_slopes(const std::string& label, std::span<const double> slopes);

}  // namespace retain::detail
