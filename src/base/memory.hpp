// Where states and scratch get their memory. All that a State, a Cache or a Stream owns must be an
// AlignedVector or be Placeable, so that a caller can supply it through an Arena.
#pragma once

#include <cstddef>
#include <new>
#include <span>
#include <vector>

#include "retain/types.hpp"

namespace retain::detail {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kHugePage = std::size_t{2} << 20;

/// Starts on a cache line. It comes from this thread's Arena if there is one, or else the heap.
void* allocate_block(std::size_t bytes);
/// On any thread. An arena's block stays where it is, for the arena's owner to take back.
void free_block(void* block) noexcept;

/// While it lives, this thread's blocks come from the caller's memory, one after another.
class Arena {
 public:
  /// Takes them from the heap as usual, and only adds up what they would need.
  Arena() : Arena(std::span<std::byte>()) {}
  /// `memory` may have any alignment. If it is too small, allocating throws Arena::Full.
  explicit Arena(std::span<std::byte> memory);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  struct Full : std::bad_alloc {};

  /// The size of memory that would hold the blocks so far, whatever its alignment.
  std::size_t needed() const { return used_ + kCacheLine - 1; }
  /// Hands out all the rest.
  std::span<float> take_rest();

 private:
  friend void* allocate_block(std::size_t bytes);

  Arena* outer_;
  bool only_counts_;
  std::span<std::byte> memory_;
  std::size_t used_ = 0;
};

/// A base for objects that `new` should put in a block.
struct Placeable {
  static void* operator new(std::size_t bytes) { return allocate_block(bytes); }
  static void operator delete(void* block) { free_block(block); }
};

template <class T>
struct CacheLineAllocator {
  using value_type = T;

  CacheLineAllocator() = default;
  template <class Other>
  explicit CacheLineAllocator(const CacheLineAllocator<Other>&) {}

  T* allocate(std::size_t count) { return static_cast<T*>(allocate_block(count * sizeof(T))); }
  void deallocate(T* data, std::size_t) { free_block(data); }

  bool operator==(const CacheLineAllocator&) const = default;
};

template <class T>
using AlignedVector = std::vector<T, CacheLineAllocator<T>>;
/// Floats that no vector load splits across cache lines.
using AlignedFloats = AlignedVector<float>;

constexpr Index divide_up(Index value, Index step) { return (value + step - 1) / step; }
constexpr Index round_up(Index value, Index step) { return divide_up(value, step) * step; }
constexpr Index size_of(DType dtype) { return dtype == DType::f32 ? 4 : 2; }

}  // namespace retain::detail
