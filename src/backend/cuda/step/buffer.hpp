#pragma once

#include <cstddef>
#include <span>

#include "backend/cuda/runtime.hpp"

namespace retain::cuda::detail {

/// Bytes on the current device, as a value. Each call is complete when it returns, as a step is, so
/// any thread may go on with what another has written. Allocating may throw NoDeviceMemory.
class Buffer {
 public:
  Buffer() = default;
  /// Zeros.
  explicit Buffer(std::size_t bytes);
  Buffer(const Buffer& other);
  Buffer(Buffer&& other) noexcept;
  /// Allocates nothing if both have one size.
  Buffer& operator=(const Buffer& other);
  Buffer& operator=(Buffer&& other) noexcept;
  ~Buffer() = default;

  static Buffer uninitialized(std::size_t bytes);
  /// A copy of a vector or a span.
  template <class Range>
  static Buffer of(const Range& host) {
    Buffer buffer = uninitialized(std::span(host).size_bytes());
    buffer.upload(0, host);
    return buffer;
  }

  std::size_t bytes() const { return bytes_; }
  /// Null if it is empty.
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(memory_.get());
  }

  // Offsets are in bytes, and `host` is a vector or a span.
  template <class Range>
  void upload(std::size_t offset, const Range& host) {
    write(offset, std::as_bytes(std::span(host)));
  }
  template <class Range>
  void download(std::size_t offset, Range&& host) const {
    read(offset, std::as_writable_bytes(std::span(host)));
  }
  /// The two places must not overlap.
  void copy_from(std::size_t offset, const Buffer& other, std::size_t other_offset,
                 std::size_t bytes);
  void clear(std::size_t offset, std::size_t bytes);

 private:
  void write(std::size_t offset, std::span<const std::byte> host);
  void read(std::size_t offset, std::span<std::byte> host) const;

  DeviceMemory memory_;
  std::size_t bytes_ = 0;
};

}  // namespace retain::cuda::detail
