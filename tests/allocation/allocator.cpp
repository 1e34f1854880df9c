#include "allocation/allocator.hpp"

#include <malloc.h>

#include <climits>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace retain::test {
namespace {

std::atomic<long> first_refused = LONG_MAX;
std::atomic<long> last_refused = LONG_MAX;

void* try_to_allocate(std::size_t bytes, std::size_t alignment = alignof(std::max_align_t)) {
  const long number = allocations++;
  if (number >= first_refused && number <= last_refused) return nullptr;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, bytes) != 0) return nullptr;
  live_bytes += static_cast<long>(malloc_usable_size(memory));
  return memory;
}

void* or_throw(void* memory) { return memory != nullptr ? memory : throw std::bad_alloc(); }

void release(void* memory) {
  live_bytes -= static_cast<long>(malloc_usable_size(memory));
  std::free(memory);
}

}  // namespace

Shortage::Shortage(long granted, bool lasts) {
  first_refused = allocations + granted;
  last_refused = lasts ? LONG_MAX : first_refused.load();
}

Shortage::~Shortage() { first_refused = LONG_MAX; }

}  // namespace retain::test

using retain::test::or_throw;
using retain::test::release;
using retain::test::try_to_allocate;

void* operator new(std::size_t bytes) { return or_throw(try_to_allocate(bytes)); }
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  return try_to_allocate(bytes);
}
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return or_throw(try_to_allocate(bytes, static_cast<std::size_t>(alignment)));
}
void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, std::size_t) noexcept { release(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { release(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { release(memory); }
