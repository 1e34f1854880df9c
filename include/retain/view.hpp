#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

#include "retain/types.hpp"

namespace retain {

/// The size of one stream's q, k, v or output.
struct Extents {
  Index heads = 0;
  Index tokens = 0;
  Index channels = 0;

  bool operator==(const Extents&) const = default;
};

/// The distance between neighbours along each axis, in elements. Any sign will do.
struct Strides {
  Index head = 0;
  Index token = 0;
  Index channel = 1;

  /// Of a dense [heads, tokens, channels] array.
  static constexpr Strides heads_first(Extents size) {
    return {size.tokens * size.channels, size.channels, 1};
  }
  /// Of a dense [tokens, heads, channels] array, which is what a projection produces.
  static constexpr Strides tokens_first(Extents size) {
    return {size.channels, size.heads * size.channels, 1};
  }
};

/// Somebody else's array, seen as [heads, tokens, channels]. Use it as View or MutableView.
template <class Void>
struct BasicView {
  Void* data = nullptr;
  DType dtype = DType::f32;
  Extents extents;
  Strides strides;

  BasicView() = default;

  BasicView(Void* first, DType type, Extents size, Strides steps)
      : data(first), dtype(type), extents(size), strides(steps) {}

  /// From a pointer to float, BFloat16 or Float16.
  template <class T>
  BasicView(T* first, Extents size, Strides steps)
      : BasicView(first, dtype_of(first), size, steps) {}

  /// From a dense [heads, tokens, channels] array.
  template <class T>
  BasicView(T* first, Extents size) : BasicView(first, size, Strides::heads_first(size)) {}

  /// A MutableView is also a View.
  template <class Other>
  requires std::convertible_to<Other*, Void*> BasicView(const BasicView<Other>& other)
      : BasicView(other.data, other.dtype, other.extents, other.strides) {}

  /// Tokens [first, first + count), which must lie inside this view.
  BasicView slice(Index first, Index count) const {
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    const Index offset = first * strides.token * (dtype == DType::f32 ? 4 : 2);
    return {static_cast<Byte*>(data) + offset,
            dtype,
            {extents.heads, count, extents.channels},
            strides};
  }

 private:
  static constexpr DType dtype_of(const float*) { return DType::f32; }
  static constexpr DType dtype_of(const BFloat16*) { return DType::bf16; }
  static constexpr DType dtype_of(const Float16*) { return DType::f16; }
};

using View = BasicView<const void>;
using MutableView = BasicView<void>;

}  // namespace retain
