// On C's streams and strings, which add little to the size of retain::core.
#include "base/cgroup.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstring>

namespace retain::detail {
namespace {

/// The widths in the formats below are one less than its size.
using CgroupText = std::array<char, 2048>;
using ReadLimit = double (*)(const char* folder);

std::FILE* open_in(const char* folder, const char* name) {
  CgroupText path;
  const int length = std::snprintf(path.data(), path.size(), "%s/%s", folder, name);
  return length < static_cast<int>(path.size()) ? std::fopen(path.data(), "re") : nullptr;
}

/// The file's number, over its second if it has two. Infinite for "max", −1 or no file.
double number_in(const char* folder, const char* name) {
  double number = 0;
  double period = 1;
  if (std::FILE* file = open_in(folder, name)) {
    // NOLINTNEXTLINE(cert-err34-c,bugprone-unchecked-string-to-number-conversion)
    if (std::fscanf(file, "%lf %lf", &number, &period) < 1) number = 0;
    std::fclose(file);
  }
  return number > 0 && period > 0 ? number / period : INFINITY;
}

bool lists(const char* names, const char* name) {
  const std::size_t length = std::strlen(name);
  for (const char* at = names; (at = std::strstr(at, name)) != nullptr; ++at) {
    if ((at == names || at[-1] == ',') && (at[length] == ',' || at[length] == '\0')) return true;
  }
  return false;
}

/// Lines are "ID:CONTROLLERS:GROUP", with no controllers in version 2. Returns whether it is that.
bool find_group(const char* root, const char* controller, CgroupText& group) {
  std::FILE* file = open_in(root, "proc/self/cgroup");
  if (file == nullptr) return false;
  bool is_unified = true;
  for (CgroupText line, names; is_unified && std::fgets(line.data(), line.size(), file);) {
    if (std::sscanf(line.data(), "%*[^:]:%2047[^:]", names.data()) == 1) {
      if (!lists(names.data(), controller)) continue;
      is_unified = false;
    }
    std::sscanf(line.data(), "%*[^/]%2047[^\n]", group.data());
  }
  std::fclose(file);
  return is_unified;
}

double least_limit(const char* root, const char* controller, ReadLimit read_limit) {
  double least = INFINITY;
  CgroupText group = {};
  const bool is_unified = find_group(root, controller, group);
  std::FILE* mounts = open_in(root, "proc/self/mountinfo");
  if (mounts == nullptr) return least;
  for (CgroupText line, top, place, options; std::fgets(line.data(), line.size(), mounts);) {
    const char* type = std::strstr(line.data(), is_unified ? " - cgroup2 " : " - cgroup ");
    if (type == nullptr || std::sscanf(type, "%*s %*s %*s %2047s", options.data()) != 1 ||
        !(is_unified || lists(options.data(), controller)) ||
        std::sscanf(line.data(), "%*s %*s %*s %2047s %2047s", top.data(), place.data()) != 2) {
      continue;
    }
    // A container's mount shows only the groups from `top` down.
    const std::size_t hidden = top[1] == '\0' ? 0 : std::strlen(top.data());
    const bool is_below = std::strncmp(group.data(), top.data(), hidden) == 0 &&
                          (group[hidden] == '/' || group[hidden] == '\0');
    CgroupText& folder = line;
    if (std::snprintf(folder.data(), folder.size(), "%s%s%s/", root, place.data(),
                      is_below ? &group[hidden] : "") >= static_cast<int>(folder.size())) {
      continue;
    }
    char* below = &folder[std::strlen(root) + std::strlen(place.data())];
    while (char* last = std::strrchr(below, '/')) {
      *last = '\0';
      least = std::min(least, read_limit(folder.data()));
    }
  }
  std::fclose(mounts);
  return least;
}

}  // namespace

double cgroup_cpu_quota(const char* root) {
  return least_limit(root, "cpu", [](const char* folder) {
    const double period = number_in(folder, "cpu.cfs_period_us");
    return std::isinf(period) ? number_in(folder, "cpu.max")
                              : number_in(folder, "cpu.cfs_quota_us") / period;
  });
}

double cgroup_memory_bytes(const char* root) {
  return least_limit(root, "memory", [](const char* folder) {
    // Past memory.high a process is not ended, but it all but stops.
    return std::min({number_in(folder, "memory.max"), number_in(folder, "memory.high"),
                     number_in(folder, "memory.limit_in_bytes")});
  });
}

}  // namespace retain::detail
