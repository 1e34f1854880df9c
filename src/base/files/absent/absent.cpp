// With no operating system, a call that takes a path does not link. This is what the other calls
// ask of files and of the machine.
#include <cstddef>
#include <limits>

#include "base/files/file.hpp"
#include "base/files/machine_memory.hpp"

namespace retain::detail {

// Nothing is ever mapped.
void WholeFile::require_unchanged() const {}
void release_mapped(std::string_view /*bytes*/) {}

/// Here an allocation that does not fit fails at once, so only the addresses set a bound.
double machine_memory_bytes() {
  return static_cast<double>(std::numeric_limits<std::size_t>::max());
}

}  // namespace retain::detail
