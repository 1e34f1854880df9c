// θ in a state file. The fingerprint sees only its leading bits, but keys are turned by position ×
// θ.
#pragma once

#include <string>

#include "formats/state/envelope.hpp"
#include "retain/spec.hpp"

namespace retain::detail {

/// One row stands for all the heads if they agree.
void write_angles(StateWriter& file, const std::string& name, const Spec& spec);
/// Throws Error if a difference shows at the file's position.
void require_same_angles(const StateReader& file, const std::string& name, const Spec& spec);

}  // namespace retain::detail
