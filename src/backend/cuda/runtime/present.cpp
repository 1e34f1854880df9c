#include <algorithm>

#include "backend/cuda/runtime/check.hpp"
#include "backend/cuda/runtime/graphs.hpp"
#include "cuda/attention/attention.hpp"

namespace retain::cuda::detail {
namespace {

using retain::detail::require;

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

cudaDeviceProp current_properties() {
  cudaDeviceProp properties = {};
  check(cudaGetDeviceProperties(&properties, current_device()), "describing the GPU");
  return properties;
}

}  // namespace

gpu::Entry entry_of(gpu::Kernel kernel, int threads) {
  using enum gpu::Kernel;
  if (kernel == gated_mma) return gpu::gated_mma_entry();
  if (kernel >= screen_gates) return gpu::gated_entry(kernel);
  if (kernel >= tiled_mma_64) return gpu::tiled_mma_entry(kernel);
  if (kernel >= carry) return gpu::chunkwise_mma_entry(kernel);
  return kernel == tiled ? gpu::tiled_entry() : gpu::chunkwise_fma_entry(kernel, threads);
}

void load(gpu::Entry entry) {
  const cudaError_t status =
      cudaFuncSetAttribute(entry.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                           std::max(entry.shared_bytes, entry.most_shared_bytes));
  // Without machine code for its GPU, a driver has to be as new as the PTX.
  if (status == cudaErrorUnsupportedPtxVersion) {
    const cudaDeviceProp properties = current_properties();
    const int sm = 10 * properties.major + properties.minor;
    check(status, "loading the kernels: this build has no machine code for sm_", sm,
          ", and a driver for ", release_name(driver_version()), " cannot compile the PTX of ",
          release_name(CUDART_VERSION), "; update the driver, or add sm_", sm,
          " to RETAIN_CUDA_CODE");
  }
  check(status, "loading the kernels");
}

Device describe_device() {
  require_driver();
  const cudaDeviceProp properties = current_properties();
  require(properties.major >= 8, "cuda: ", properties.name, " is sm_", properties.major,
          properties.minor, ", and the kernels need sm_80 or later");
  return {current_device(), properties.name, properties.multiProcessorCount,
          properties.totalGlobalMem};
}

Device open_device() {
  Device device = describe_device();
  for (int index = 0; index < gpu::kKernels; ++index) {
    const auto kernel = static_cast<gpu::Kernel>(index);
    load(entry_of(kernel, gpu::geometry(kernel).threads));
  }
  const auto [open, append] = gpu::append_kernels();
  const auto [few, many, join] = gpu::attend_kernels();
  for (const gpu::Entry& entry : {open, append, few, many, join}) load(entry);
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
  check(cudaMalloc(&memory, bytes), "allocating ", bytes, " bytes on the GPU");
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

void launch(StreamHandle stream, gpu::Entry entry, unsigned blocks, int threads, const void* call) {
  void* arguments[] = {const_cast<void*>(call)};
  check(cudaLaunchKernel(entry.function, blocks, threads, arguments, entry.shared_bytes, stream),
        "launching a kernel");
}

}  // namespace retain::cuda::detail

bool retain::cuda::is_emulated() {
  int version = -1;  // The emulator gives 0, which no release has.
  return cudaRuntimeGetVersion(&version) == cudaSuccess && version == 0;
}
