#include <cuda_runtime_api.h>

#include "backend/cuda/runtime.hpp"
#include "base/fail.hpp"

namespace retain::cuda::detail {
namespace {

using retain::detail::fail;
using retain::detail::require;

template <class... Parts>
void check(cudaError_t status, const Parts&... doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the caller's next check would find it again.
  fail("cuda: ", doing..., ": ", cudaGetErrorString(status));
}

gpu::Entry entry_of(gpu::Kernel kernel) {
  using enum gpu::Kernel;
  if (kernel >= screen_gates) return gpu::gated_entry(kernel);
  if (kernel >= tiled_mma_64) return gpu::tiled_mma_entry(kernel);
  if (kernel >= chunkwise_mma_64) return gpu::chunkwise_mma_entry(kernel);
  if (kernel >= chunkwise_fma_64) return gpu::chunkwise_fma_entry(kernel);
  if (kernel >= join_segments) return gpu::one_query_entry(kernel);
  return kernel == tiled || kernel == append ? gpu::tiled_entry(kernel) : gpu::panel_entry(kernel);
}

std::string release_name(int version) {
  return retain::detail::concat("CUDA ", version / 1000, ".", version % 1000 / 10);
}

int driver_version() {
  int version = 0;
  check(cudaDriverGetVersion(&version), "asking for the driver's version");
  return version;
}

/// Any driver of the build's major version runs its machine code.
void require_driver() {
  const int version = driver_version();
  require(version != 0, "cuda: no NVIDIA driver is installed");
  require(version / 1000 >= CUDART_VERSION / 1000, "cuda: the NVIDIA driver is for ",
          release_name(version), ", and this build needs CUDA ", CUDART_VERSION / 1000);
}

/// Returns how many of its blocks a multiprocessor holds.
int load(gpu::Kernel kernel, const cudaDeviceProp& properties) {
  const gpu::Entry entry = entry_of(kernel);
  const cudaError_t status = cudaFuncSetAttribute(
      entry.function, cudaFuncAttributeMaxDynamicSharedMemorySize, entry.shared_bytes);
  // Without machine code for its GPU, a driver has to be as new as the PTX.
  if (status == cudaErrorUnsupportedPtxVersion) {
    const int sm = 10 * properties.major + properties.minor;
    check(status, "loading the kernels: this build has no machine code for sm_", sm,
          ", and a driver for ", release_name(driver_version()), " cannot compile the PTX of ",
          release_name(CUDART_VERSION), "; update the driver, or add sm_", sm,
          " to RETAIN_CUDA_CODE");
  }
  check(status, "loading the kernels");
  int blocks = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
            &blocks, entry.function, gpu::geometry(kernel).threads, entry.shared_bytes),
        "loading the kernels");
  return blocks;
}

}  // namespace

Device open_device() {
  require_driver();
  const int index = current_device();
  cudaDeviceProp properties = {};
  check(cudaGetDeviceProperties(&properties, index), "describing the GPU");
  Device device = {index, properties.name, properties.multiProcessorCount};
  require(properties.major >= 8, "cuda: ", device.name, " is sm_", properties.major,
          properties.minor, ", and the kernels need sm_80 or later");
  for (int kernel = 0; kernel < gpu::kKernels; ++kernel) {
    device.resident[kernel] = load(static_cast<gpu::Kernel>(kernel), properties);
  }
  return device;
}

int current_device() {
  int index = 0;
  check(cudaGetDevice(&index), "looking for a GPU");
  return index;
}

void Release::operator()(char* memory) const noexcept {
  if (stream) {
    cudaFreeAsync(memory, *stream);
  } else {
    cudaFree(memory);
  }
}

DeviceMemory allocate(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), "allocating ", bytes, " bytes");
  return DeviceMemory(static_cast<char*>(memory));
}

void upload(StreamHandle stream, void* device, const void* host, std::size_t bytes) {
  check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream), "copying to the GPU");
  synchronize(stream);
}

void download(StreamHandle stream, void* host, const void* device, std::size_t bytes) {
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream),
        "copying from the GPU");
  synchronize(stream);
}

void clear(StreamHandle stream, void* device, std::size_t bytes) {
  check(cudaMemsetAsync(device, 0, bytes, stream), "clearing memory");
  synchronize(stream);
}

void synchronize(StreamHandle stream) {
  check(cudaStreamSynchronize(stream), "waiting for the GPU");
}

DeviceMemory borrow(StreamHandle stream, std::size_t bytes) {
  void* first = nullptr;
  check(cudaMallocAsync(&first, bytes, stream), "allocating ", bytes, " bytes");
  DeviceMemory memory(static_cast<char*>(first), Release{stream});
  check(cudaMemsetAsync(first, 0, bytes, stream), "clearing memory");
  return memory;
}

void copy(StreamHandle stream, void* to, const void* from, std::size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream), "copying on the GPU");
}

void launch(StreamHandle stream, gpu::Kernel kernel, unsigned blocks, int threads,
            const gpu::Call& call) {
  const gpu::Entry entry = entry_of(kernel);
  void* arguments[] = {const_cast<gpu::Call*>(&call)};
  check(cudaLaunchKernel(entry.function, blocks, threads, arguments, entry.shared_bytes, stream),
        "launching a kernel");
}

}  // namespace retain::cuda::detail

bool retain::cuda::is_emulated() {
  int version = -1;  // The emulator gives 0, which no release has.
  return cudaRuntimeGetVersion(&version) == cudaSuccess && version == 0;
}
