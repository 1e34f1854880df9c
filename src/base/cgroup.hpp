// What Linux's control groups grant this process: the least that its own group, or any above it,
// allows, in version 1 or 2. Infinite without a limit. `root` stands for "/", and is "" but in
// tests.
#pragma once

namespace retain::detail {

/// In cores, of which it may be a fraction.
double cgroup_cpu_quota(const char* root = "");
double cgroup_memory_bytes(const char* root = "");

}  // namespace retain::detail
