// A 16-bit port with gates must still keep its state, exp(g) and its sums of g in float32. One that
// does not is often within the tolerance, and then only the pattern of its errors tells.
#pragma once

#include <optional>

#include "check/diagnosis/sample.hpp"

namespace retain::detail {

struct NarrowPart {
  Mistake mistake;
  Contest contest;
  bool is_sure;  ///< That no right port's rounding gives this pattern.
};

/// The part whose rounding explains most of an output's errors, if any explains some.
std::optional<NarrowPart> find_narrow_part(const Mismatch& output, const Sample& sample);

}  // namespace retain::detail
