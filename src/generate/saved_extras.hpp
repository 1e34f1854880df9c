#pragma once

#include "formats/state/envelope.hpp"
#include "retain/state_file.hpp"

namespace retain::detail {

/// They can be read without the model.
StreamExtras read_extras(const StateReader& file);

}  // namespace retain::detail
