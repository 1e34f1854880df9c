#include "formats/bytes.hpp"

#include <algorithm>
#include <limits>

#include "base/files/machine_memory.hpp"
#include "formats/file_kind.hpp"

namespace retain::detail {

SharedBytes SharedBytes::copy_tensors(const std::filesystem::path& path) {
  // Anything else is about to be refused, and should not be read first.
  if (!holds_tensors(kind_of_file(path))) return load(path);
  constexpr auto kMost = static_cast<double>(std::numeric_limits<std::size_t>::max()) / 2;
  return load(path, static_cast<std::size_t>(std::min(machine_memory_bytes() / 2, kMost)));
}

}  // namespace retain::detail
