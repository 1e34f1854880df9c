#include "backend/cuda/runtime.hpp"
#include "base/fail.hpp"

namespace retain::cuda::detail {
namespace {

[[noreturn]] void refuse() {
  retain::detail::fail("cuda: this build has no CUDA backend; build it with nvcc 12 or later");
}

}  // namespace

Device open_device() { refuse(); }
int current_device() { refuse(); }
void Release::operator()(char*) const noexcept {}
DeviceMemory allocate(std::size_t) { refuse(); }
void upload(StreamHandle, void*, const void*, std::size_t) { refuse(); }
void download(StreamHandle, void*, const void*, std::size_t) { refuse(); }
void clear(StreamHandle, void*, std::size_t) { refuse(); }
void synchronize(StreamHandle) { refuse(); }
DeviceMemory borrow(StreamHandle, std::size_t) { refuse(); }
void copy(StreamHandle, void*, const void*, std::size_t) { refuse(); }
void launch(StreamHandle, gpu::Kernel, unsigned, int, const gpu::Call&) { refuse(); }

}  // namespace retain::cuda::detail

bool retain::cuda::is_emulated() { return false; }
