#pragma once

#include <string>

namespace retain::detail {

/// The machine's memory, or its container's or this process's limit if that is less. The system
/// would grant more than this, and end the process when it is written, so large requests are held
/// to it beforehand.
double machine_memory_bytes();

/// Throws Error, starting with `what`, unless it has so many bytes.
void require_machine_memory(double bytes, const std::string& what);

}  // namespace retain::detail
