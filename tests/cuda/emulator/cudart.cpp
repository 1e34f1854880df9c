// As much of the CUDA runtime as retain and its tests call, with the limits of the smallest GPU
// that retain supports. Work waits in its stream until somebody waits for that stream.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <limits>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "cuda/emulator/emulator.hpp"
#include "cuda/emulator/memory.hpp"
#include "cuda/emulator/parser.hpp"

using namespace retain::emulator;
using Work = std::vector<std::function<void()>>;

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): CUDA's own names
struct CUgraph_st : Work {};
struct CUgraphExec_st : Work {};
struct CUstream_st {
  Work queued, captured;
  bool is_capturing = false;
  bool capture_is_spoilt = false;
};

namespace {

constexpr int kMultiprocessors = 4;  // Few, so that small tests cross every scheduling decision.
constexpr int kDefaultSharedBytes = 48 * 1024;
constexpr int kMostSharedBytes = 99 * 1024;

struct Function {
  const void* binary;
  std::string name;
  std::size_t shared_bytes = kDefaultSharedBytes;
  std::optional<Program> program = {};
  std::vector<Warp> warps = {};
};

struct Runtime {
  std::map<const void*, Function> functions;
  std::list<CUstream_st> streams{1};  ///< The first is the default one.
  std::map<std::thread::id, CUstream_st*> thread_streams;
  std::map<const char*, std::vector<char>, std::greater<>> pinned;
  cudaError_t sticky = cudaSuccess;  ///< A kernel's fault, which every later call returns.
  cudaError_t last = cudaSuccess;
  std::string message;
  bool has_launched = false;
  std::mutex turn;  ///< Any thread may call CUDA.
};

/// Made on first use and never destroyed, since nvcc's objects call in before and after main.
Runtime& runtime() {
  static auto* const instance = new Runtime;
  return *instance;
}

template <class Call>
cudaError_t guarded(const Call& call) {
  Runtime& state = runtime();
  const std::scoped_lock lock(state.turn);
  if (state.sticky != cudaSuccess) return state.last = state.sticky;
  try {
    call();
    return cudaSuccess;
  } catch (const Fault& fault) {
    state.message = fault.what();
    return state.last = fault.code;
  }
}

void demand(bool condition, cudaError_t code, const char* otherwise) {
  if (!condition) throw Fault(code, otherwise);
}

CUstream_st& stream_of(cudaStream_t handle) {
  if (handle == nullptr) return runtime().streams.front();
  if (handle == cudaStreamPerThread) {
    CUstream_st*& own = runtime().thread_streams[std::this_thread::get_id()];
    return *(own = own != nullptr ? own : &runtime().streams.emplace_back());
  }
  const auto is_it = [&](const CUstream_st& stream) { return &stream == handle; };
  demand(std::ranges::any_of(runtime().streams, is_it), cudaErrorInvalidResourceHandle,
         "there is no such stream");
  return *handle;
}

void enqueue(cudaStream_t handle, std::function<void()> work) {
  CUstream_st& stream = stream_of(handle);
  (stream.is_capturing ? stream.captured : stream.queued).push_back(std::move(work));
}

void forbid_capture(CUstream_st& stream) {
  stream.capture_is_spoilt = stream.is_capturing;
  demand(!stream.is_capturing, cudaErrorStreamCaptureUnsupported, "not permitted during a capture");
}

void drain(CUstream_st& stream) {
  forbid_capture(stream);
  ++controls().waits;
  try {
    for (const auto& work : std::exchange(stream.queued, {})) work();
  } catch (const Fault& fault) {
    runtime().sticky = fault.code;
    throw;
  }
}

char* device_bytes(const void* pointer, std::size_t count) {
  char* memory = find_global(reinterpret_cast<Word>(pointer), count);
  demand(memory != nullptr, cudaErrorInvalidValue, "not within an allocation on the device");
  return memory;
}

Function& function_of(const void* stub) {
  const auto found = runtime().functions.find(stub);
  demand(found != runtime().functions.end(), cudaErrorInvalidDeviceFunction, "no such kernel");
  return found->second;
}

std::string_view ptx_of(const void* binary) {
  struct Header {
    std::uint32_t magic;
    std::uint16_t version, bytes;
    std::uint64_t content_bytes;
  };
  struct Wrapper {
    int magic, version;
    const Header* header;
  };
  const Header* header = static_cast<const Wrapper*>(binary)->header;
  const std::string_view all(reinterpret_cast<const char*>(header) + header->bytes,
                             header->content_bytes);
  const std::size_t start = all.rfind("\n.version ");
  demand(start != std::string_view::npos, cudaErrorInvalidPtx, "the object has no plain PTX");
  return all.substr(start, all.find('\0', start) - start);
}

Launch describe_launch(const Function& function, dim3 grid, dim3 block, void** arguments,
                       std::size_t shared_bytes) {
  demand(grid.y * grid.z * block.y * block.z == 1 && block.x % kLanes == 0, cudaErrorNotSupported,
         "only whole warps, on grids of one dimension, are modelled");
  demand(grid.x >= 1 && grid.x <= std::numeric_limits<int>::max() && block.x >= 1 &&
             block.x <= function.program->most_threads,
         cudaErrorInvalidConfiguration, "too many blocks or threads, or none");
  demand(shared_bytes <= function.shared_bytes, cudaErrorInvalidValue,
         "more shared memory than the kernel has opted into");
  Launch launch = {grid.x, block.x, shared_bytes, {}};
  for (const auto& [offset, bytes] : function.program->parameters) {
    launch.parameters.resize(offset + bytes);
    std::memcpy(&launch.parameters[offset], *arguments++, bytes);
  }
  return launch;
}

bool is_named_by(const char* variable, const Function& function) {
  const char* part = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): one thread calls
  return part != nullptr && function.name.find(part) != std::string::npos;
}

void execute(Function& function, const Launch& launch) {
  demand(!is_named_by("RETAIN_EMULATOR_FAULTS_IN", function), cudaErrorIllegalAddress,
         "a planted fault");
  if (is_named_by("RETAIN_EMULATOR_SKIPS", function)) return;
  run_grid(*function.program, launch, function.warps);
}

std::function<void()> kernel_work(const void* stub, dim3 grid, dim3 block, void** arguments,
                                  std::size_t shared_bytes) {
  if (!std::exchange(runtime().has_launched, true)) {
    std::fputs("CUDA is emulated: the kernels run on the CPU, and no GPU is used.\n", stderr);
  }
  Function& function = function_of(stub);
  if (!function.program) function.program = parse(ptx_of(function.binary), function.name);
  const Launch launch = describe_launch(function, grid, block, arguments, shared_bytes);
  if (controls().launches != nullptr) controls().launches->push_back(function.name);
  return [&function, launch] { execute(function, launch); };
}

bool is_pinned(const void* pointer, std::size_t count) {
  const auto found = runtime().pinned.lower_bound(static_cast<const char*>(pointer));
  return found != runtime().pinned.end() &&
         static_cast<const char*>(pointer) + count <= found->first + found->second.size();
}

/// Pinned memory is read and written only when the copy's turn comes.
std::function<void()> pinned_copy(void* to, const void* from, std::size_t bytes, bool to_host) {
  return [=] {
    demand(is_pinned(to_host ? to : from, bytes), cudaErrorInvalidValue, "not in pinned memory");
    (to_host ? controls().bytes_to_host : controls().bytes_to_device) += bytes;
    std::memcpy(to_host ? to : device_bytes(to, bytes), to_host ? device_bytes(from, bytes) : from,
                bytes);
  };
}

/// A node's handle is its number, from 1.
void add_node(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* before,
              std::size_t count, std::function<void()> work) {
  demand(graph->empty() ? count == 0
                        : count == 1 && reinterpret_cast<std::size_t>(*before) == graph->size(),
         cudaErrorNotSupported, "only graphs that are one chain are modelled");
  graph->push_back(std::move(work));
  *node = reinterpret_cast<cudaGraphNode_t>(graph->size());  // NOLINT(performance-no-int-to-ptr)
}

void count_allocation() {
  int& left = controls().allocations_left;
  demand(left != 0, cudaErrorMemoryAllocation, "out of memory");
  if (left > 0) --left;
}

void* allocate(std::size_t bytes) {
  count_allocation();
  const Word address = allocate_global(bytes);
  demand(address != 0, cudaErrorMemoryAllocation, "out of memory");
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

extern "C" {

// What nvcc's generated code calls.
void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }
void __cudaRegisterFunction(void** binary, const char* stub, char*, const char* name, int, uint3*,
                            uint3*, dim3*, dim3*, int*) {
  runtime().functions.try_emplace(stub, Function{binary, name});
}
// These serve the <<<>>> syntax, which is not used.
cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, void*) {
  return cudaErrorNotSupported;
}
cudaError_t __cudaGetKernel(void*, const void*) { return cudaErrorNotSupported; }
cudaError_t __cudaLaunchKernel(void*, dim3, dim3, void**, size_t, cudaStream_t) {
  return cudaErrorNotSupported;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetLastError() {
  const std::scoped_lock lock(runtime().turn);
  return std::exchange(runtime().last, runtime().sticky);
}

const char* cudaGetErrorString(cudaError_t) { return runtime().message.c_str(); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION - controls().driver_lag;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {};
  std::snprintf(properties->name, sizeof properties->name, "emulated on the CPU, not a GPU");
  properties->major = 8;
  properties->multiProcessorCount = kMultiprocessors;
  properties->totalGlobalMem = controls().memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaDeviceReset() {
  for (CUstream_st& stream : runtime().streams) stream = {};
  return runtime().sticky = runtime().last = cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return guarded([&] {
    std::ranges::for_each(runtime().streams, forbid_capture);
    *pointer = allocate(bytes);
  });
}

cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  return guarded([&] {
    demand(!stream_of(stream).is_capturing, cudaErrorNotSupported,
           "a graph's own memory is not modelled");
    *pointer = allocate(bytes);
  });
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return guarded([&] {
    enqueue(stream, [pointer] {
      demand(free_global(reinterpret_cast<Word>(pointer)), cudaErrorInvalidValue, "freed twice");
    });
  });
}

cudaError_t cudaFree(void* pointer) {
  const cudaError_t status = guarded([] { std::ranges::for_each(runtime().streams, drain); });
  if (status == cudaErrorStreamCaptureUnsupported) return status;
  const std::scoped_lock lock(runtime().turn);
  if (controls().frees_make_room) ++controls().allocations_left;
  return pointer == nullptr || free_global(reinterpret_cast<Word>(pointer)) ? status
                                                                            : cudaErrorInvalidValue;
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return guarded([&] {
    count_allocation();
    std::vector<char> memory(bytes, -1);
    *pointer = memory.data();
    runtime().pinned[static_cast<char*>(*pointer)] = std::move(memory);
  });
}

cudaError_t cudaFreeHost(void* pointer) {
  return guarded([&] {
    demand(runtime().pinned.erase(static_cast<char*>(pointer)) == 1, cudaErrorInvalidValue,
           "freed twice");
  });
}

/// Host memory that is not pinned is read at once, and written before the call returns.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return guarded([&] {
    const bool to_host = kind == cudaMemcpyDeviceToHost;
    if (kind != cudaMemcpyDeviceToDevice && is_pinned(to_host ? to : from, bytes)) {
      return enqueue(stream, pinned_copy(to, from, bytes, to_host));
    }
    if (to_host) {
      controls().bytes_to_host += bytes;
      drain(stream_of(stream));
      std::memcpy(to, device_bytes(from, bytes), bytes);
      return;
    }
    if (kind == cudaMemcpyDeviceToDevice) {
      enqueue(stream, [bytes, target = device_bytes(to, bytes),
                       source = device_bytes(from, bytes)] { std::memcpy(target, source, bytes); });
      return;
    }
    demand(kind == cudaMemcpyHostToDevice, cudaErrorNotSupported, "that copy is not modelled");
    controls().bytes_to_device += bytes;
    enqueue(stream, [target = device_bytes(to, bytes),
                     staged = std::string(static_cast<const char*>(from), bytes)] {
      std::ranges::copy(staged, target);
    });
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return guarded([&] {
    enqueue(stream, [=, target = device_bytes(to, bytes)] { std::memset(target, value, bytes); });
  });
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  return guarded([&] {
    demand(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize, cudaErrorNotSupported,
           "that attribute is not modelled");
    demand(value <= kMostSharedBytes, cudaErrorInvalidValue, "more shared memory than there is");
    demand(!controls().refuses_ptx, cudaErrorUnsupportedPtxVersion, "the PTX is too new");
    function_of(stub).shared_bytes = value;
  });
}

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return guarded([&] {
    enqueue(stream, kernel_work(stub, grid, block, arguments, shared_bytes));
    if (!stream_of(stream).is_capturing) ++controls().plain_launches;
  });
}

/// No stream waits for another, as if all were non-blocking.
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return guarded([&] { *stream = &runtime().streams.emplace_back(); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return guarded([&] { drain(stream_of(stream)); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return guarded([&] {
    drain(stream_of(stream));
    runtime().streams.remove_if([&](const CUstream_st& each) { return &each == stream; });
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  return guarded([&] {
    demand(stream != nullptr, cudaErrorStreamCaptureUnsupported, "not on the default stream");
    stream_of(stream).is_capturing = true;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return guarded([&] {
    CUstream_st& stream = stream_of(handle);
    const Work work = std::exchange(stream.captured, {});
    const bool is_spoilt = std::exchange(stream.capture_is_spoilt, false);
    demand(std::exchange(stream.is_capturing, false) && !is_spoilt,
           cudaErrorStreamCaptureInvalidated, "the capture is spoilt, or was not begun");
    *graph = new CUgraph_st{work};
  });
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned) {
  return guarded([&] { *graph = new CUgraph_st; });
}

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                   const cudaGraphNode_t* before, size_t count,
                                   const cudaKernelNodeParams* kernel) {
  return guarded([&] {
    add_node(node, graph, before, count,
             kernel_work(kernel->func, kernel->gridDim, kernel->blockDim, kernel->kernelParams,
                         kernel->sharedMemBytes));
  });
}

cudaError_t cudaGraphAddMemcpyNode1D(cudaGraphNode_t* node, cudaGraph_t graph,
                                     const cudaGraphNode_t* before, size_t count, void* to,
                                     const void* from, size_t bytes, cudaMemcpyKind kind) {
  return guarded([&] {
    add_node(node, graph, before, count,
             pinned_copy(to, from, bytes, kind == cudaMemcpyDeviceToHost));
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph, unsigned long long) {
  return guarded([&] {
    count_allocation();
    *instance = new CUgraphExec_st{*graph};
    ++controls().graphs_built;
  });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t stream) {
  return guarded([&] { stream_of(stream); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  return guarded([&] {
    for (const auto& work : *instance) enqueue(stream, work);
    ++controls().graph_launches;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  delete instance;
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // extern "C"
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
