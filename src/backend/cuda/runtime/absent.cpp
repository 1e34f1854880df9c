#include "backend/cuda/runtime.hpp"
#include "base/fail.hpp"
#include "cuda/attention/attention.hpp"

namespace retain::cuda::detail {
namespace {

[[noreturn]] void refuse() {
  retain::detail::fail("cuda: this build has no CUDA backend; build it with nvcc 12 or later");
}

}  // namespace

Device open_device() { refuse(); }
int current_device() { refuse(); }
gpu::Entry entry_of(gpu::Kernel, int) { refuse(); }
void Release::operator()(char*) const noexcept {}
DeviceMemory allocate(std::size_t) { refuse(); }
void upload(StreamHandle, void*, const void*, std::size_t) { refuse(); }
void download(StreamHandle, void*, const void*, std::size_t) { refuse(); }
void clear(StreamHandle, void*, std::size_t) { refuse(); }
void synchronize(StreamHandle) { refuse(); }
DeviceMemory borrow(StreamHandle, std::size_t) { refuse(); }
void copy(StreamHandle, void*, const void*, std::size_t) { refuse(); }
void launch(StreamHandle, gpu::Entry, unsigned, int, const void*) { refuse(); }

}  // namespace retain::cuda::detail

retain::gpu::AppendKernels retain::gpu::append_kernels() { cuda::detail::refuse(); }
retain::gpu::AttendKernels retain::gpu::attend_kernels() { cuda::detail::refuse(); }

bool retain::cuda::is_emulated() { return false; }
