// All that retain::cuda asks of the CUDA runtime. runtime/present.cpp calls it, and throws Error
// for whatever fails; runtime/absent.cpp stands in where there is no CUDA Toolkit.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "cuda/kernels.hpp"
#include "retain/cuda.hpp"

namespace retain::cuda::detail {

struct Device {
  int index = 0;
  std::string name;
  int multiprocessors = 0;
  std::size_t memory_bytes = 0;
};

/// The current device, with every kernel loaded so that no launch has to.
Device open_device();
int current_device();
/// For blocks of so many threads.
gpu::Entry entry_of(gpu::Kernel kernel, int threads);

struct Release {
  void operator()(char* memory) const noexcept;

  /// If set, the release is queued there. Otherwise it waits for the whole device.
  std::optional<StreamHandle> stream;
};
using DeviceMemory = std::unique_ptr<char, Release>;
DeviceMemory allocate(std::size_t bytes);

// Each of these waits for the stream.
void upload(StreamHandle stream, void* device, const void* host, std::size_t bytes);
void download(StreamHandle stream, void* host, const void* device, std::size_t bytes);
void clear(StreamHandle stream, void* device, std::size_t bytes);
void synchronize(StreamHandle stream);

// These only queue their work.
/// Zeros, for that stream alone, which must outlive them.
DeviceMemory borrow(StreamHandle stream, std::size_t bytes);
void copy(StreamHandle stream, void* to, const void* from, std::size_t bytes);
void launch(StreamHandle stream, gpu::Entry entry, unsigned blocks, int threads, const void* call);

}  // namespace retain::cuda::detail
