// What whole models ask of the CUDA runtime, beyond runtime.hpp. Only builds with CUDA have it.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "backend/cuda/runtime.hpp"

struct CUgraphExec_st;  // NOLINT(readability-identifier-naming): CUDA's own name

namespace retain::cuda::detail {

/// The calling thread's own.
StreamHandle thread_stream();

/// The current device, with no kernel loaded.
Device describe_device();
/// After this, launching it allocates nothing.
void load(gpu::Entry entry);

struct ReleasePinned {
  void operator()(char* memory) const noexcept;
};
/// The host's memory, which a graph can copy to and from.
using PinnedMemory = std::unique_ptr<char, ReleasePinned>;
PinnedMemory allocate_pinned(std::size_t bytes);

/// Between pinned memory and the device's.
struct Transfer {
  void* to;
  const void* from;
  std::size_t bytes;

  bool operator==(const Transfer&) const = default;
};

struct Launch {
  const void* function;
  int shared_bytes;
  unsigned blocks;
  int threads;
  std::size_t call;  ///< Where its one argument starts in Work::calls.

  bool operator==(const Launch&) const = default;
};

/// Each part starts when the one before has ended.
struct Work {
  std::vector<Transfer> uploads;
  std::vector<Launch> launches;
  std::vector<Transfer> downloads;
  std::vector<std::byte> calls;

  bool operator==(const Work&) const = default;
};

struct ReleaseGraph {
  void operator()(CUgraphExec_st* graph) const noexcept;
};
using Graph = std::unique_ptr<CUgraphExec_st, ReleaseGraph>;
/// Null if there is no memory for it.
Graph make_graph(const Work& work);

// These only queue their work.
void launch(StreamHandle stream, const Graph& graph);
void launch(StreamHandle stream, const Work& work);

}  // namespace retain::cuda::detail
