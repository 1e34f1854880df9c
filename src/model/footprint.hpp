// The memory that a model takes beside its weights. A small file can ask for a great deal of it.
#pragma once

#include <string>

#include "model/architecture.hpp"

namespace retain::detail {

/// Throws Error, starting with `file`, if the tables of all layers and the state matrices of one
/// stream are past the limit, or could fill this machine's memory.
void require_modest_footprint(const Architecture& model, const std::string& file);

}  // namespace retain::detail
