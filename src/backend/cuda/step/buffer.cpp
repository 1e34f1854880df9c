#include "backend/cuda/step/buffer.hpp"

#include <utility>

#include "backend/cuda/runtime/graphs.hpp"

namespace retain::cuda::detail {

Buffer Buffer::uninitialized(std::size_t bytes) {
  Buffer buffer;
  if (bytes > 0) buffer.memory_ = allocate(bytes);
  buffer.bytes_ = bytes;
  return buffer;
}

Buffer::Buffer(std::size_t bytes) : Buffer(uninitialized(bytes)) { clear(0, bytes); }

Buffer::Buffer(const Buffer& other) : Buffer(uninitialized(other.bytes_)) {
  copy_from(0, other, 0, bytes_);
}

Buffer::Buffer(Buffer&& other) noexcept
    : memory_(std::move(other.memory_)), bytes_(std::exchange(other.bytes_, 0)) {}

Buffer& Buffer::operator=(const Buffer& other) {
  if (this == &other) return *this;
  if (bytes_ != other.bytes_) *this = uninitialized(other.bytes_);
  copy_from(0, other, 0, bytes_);
  return *this;
}

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  memory_ = std::move(other.memory_);
  bytes_ = std::exchange(other.bytes_, 0);
  return *this;
}

void Buffer::copy_from(std::size_t offset, const Buffer& other, std::size_t other_offset,
                       std::size_t bytes) {
  if (bytes == 0) return;
  copy(thread_stream(), memory_.get() + offset, other.memory_.get() + other_offset, bytes);
  synchronize(thread_stream());
}

void Buffer::clear(std::size_t offset, std::size_t bytes) {
  if (bytes > 0) detail::clear(thread_stream(), memory_.get() + offset, bytes);
}

void Buffer::write(std::size_t offset, std::span<const std::byte> host) {
  if (host.empty()) return;
  detail::upload(thread_stream(), memory_.get() + offset, host.data(), host.size());
}

void Buffer::read(std::size_t offset, std::span<std::byte> host) const {
  if (host.empty()) return;
  detail::download(thread_stream(), host.data(), memory_.get() + offset, host.size());
}

}  // namespace retain::cuda::detail
