// A stand-in for the CUDA runtime that interprets, on the CPU, the PTX inside nvcc's own objects.
// Programs call it through <cuda_runtime_api.h>, from one thread. This is what only tests see.
#pragma once

#include <string>
#include <vector>

namespace retain::emulator {

struct Controls {
  /// Runs each lane alone up to its next synchronisation, and not in step with its warp. Slow.
  bool lanes_apart = false;
  /// If set, it receives the mangled name of each kernel that is launched.
  std::vector<std::string>* launches = nullptr;
};

Controls& controls();

}  // namespace retain::emulator
