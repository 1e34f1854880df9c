// A stand-in for the CUDA runtime that interprets, on the CPU, the PTX inside nvcc's own objects.
// Programs call it through <cuda_runtime_api.h>. This is what only tests see.
//
// To rehearse a failure, a kernel does nothing if its name holds $RETAIN_EMULATOR_SKIPS, and faults
// if it holds $RETAIN_EMULATOR_FAULTS_IN.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace retain::emulator {

struct Controls {
  /// Runs each lane alone up to its next synchronisation, and not in step with its warp. Slow.
  bool lanes_apart = false;
  /// If set, it receives the mangled name of each kernel that is launched.
  std::vector<std::string>* launches = nullptr;
  /// Counts the times that the host has waited for a stream.
  int waits = 0;
  /// How far the driver's version is behind the toolkit's.
  int driver_lag = 0;
  /// As an old driver does on a GPU that the build has no machine code for.
  bool refuses_ptx = false;
  /// Unless it is negative, so many more allocations succeed: of memory, pinned memory or graphs.
  int allocations_left = -1;
  /// Whether each block of device memory that is freed adds one to those.
  bool frees_make_room = false;
  /// What the device says that it has.
  std::size_t memory_bytes = std::size_t{16} << 30;

  // Counts of what programs have done.
  int graphs_built = 0;
  int graph_launches = 0;
  int plain_launches = 0;  ///< Of kernels, outside any graph.
  std::size_t bytes_to_host = 0;
  std::size_t bytes_to_device = 0;
  std::size_t bytes_loaded = 0;  ///< By kernels, from device memory.
  std::size_t bytes_stored = 0;
};

Controls& controls();

}  // namespace retain::emulator
