#pragma once

#include <cstddef>
#include <new>
#include <vector>

#include "retain/types.hpp"

namespace retain::detail {

constexpr std::size_t kCacheLine = 64;

template <class T>
struct CacheLineAllocator {
  using value_type = T;

  CacheLineAllocator() = default;
  template <class Other>
  explicit CacheLineAllocator(const CacheLineAllocator<Other>&) {}

  T* allocate(std::size_t count) {
    return static_cast<T*>(::operator new (count * sizeof(T), std::align_val_t{kCacheLine}));
  }
  void deallocate(T* data, std::size_t) { ::operator delete (data, std::align_val_t{kCacheLine}); }

  bool operator==(const CacheLineAllocator&) const = default;
};

/// Floats that no vector load splits across cache lines.
using AlignedFloats = std::vector<float, CacheLineAllocator<float>>;

constexpr Index divide_up(Index value, Index step) { return (value + step - 1) / step; }
constexpr Index round_up(Index value, Index step) { return divide_up(value, step) * step; }
constexpr Index size_of(DType dtype) { return dtype == DType::f32 ? 4 : 2; }

}  // namespace retain::detail
