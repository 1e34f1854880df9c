#include "base/files/machine_memory.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "base/cgroup.hpp"
#include "base/fail.hpp"

namespace retain::detail {
namespace {

double read_memory_bytes() {
  double bytes =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
#if defined(__linux__)
  bytes = std::min(bytes, cgroup_memory_bytes());
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit cap = {}; getrlimit(resource, &cap) == 0) {
      bytes = std::min(bytes, static_cast<double>(cap.rlim_cur));
    }
  }
#endif
  return bytes > 0 ? bytes : INFINITY;
}

}  // namespace

double machine_memory_bytes() {
  static const double bytes = read_memory_bytes();
  return bytes;
}

void require_machine_memory(double bytes, const std::string& what) {
  require(bytes < machine_memory_bytes(), what, " need ", std::ceil(bytes / 1e8) / 10,
          " GB, but this machine has ", std::floor(machine_memory_bytes() / 1e8) / 10);
}

}  // namespace retain::detail
