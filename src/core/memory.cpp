#include "core/memory.hpp"

#include <cstdint>
#include <memory>
#include <utility>

namespace retain::detail {
namespace {

thread_local Arena* current_arena = nullptr;

/// A cache line comes before each block, and starts with this. It is as far from the block as it
/// can be, so that AddressSanitizer can watch the bytes between.
enum class Origin : std::uint64_t { heap, arena };

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define RETAIN_ADDRESS_SANITIZER
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(RETAIN_ADDRESS_SANITIZER)
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" void __asan_poison_memory_region(const volatile void* start, std::size_t bytes);
void forbid(const std::byte* start, std::size_t bytes) {
  __asan_poison_memory_region(start, bytes);
}
#else
void forbid(const std::byte*, std::size_t) {}
#endif

std::span<std::byte> whole_lines(std::span<std::byte> memory) {
  void* start = memory.data();
  std::size_t size = memory.size();
  if (std::align(kCacheLine, 0, start, size) == nullptr) return {};
  return {static_cast<std::byte*>(start), size / kCacheLine * kCacheLine};
}

}  // namespace

void* allocate_block(std::size_t bytes) {
  Arena* arena = current_arena;
  const std::size_t share = (bytes + 2 * kCacheLine - 1) / kCacheLine * kCacheLine;
  if (share < bytes) throw std::bad_alloc();
  std::byte* line = nullptr;
  if (arena == nullptr || arena->only_counts_) {
    line =
        static_cast<std::byte*>(::operator new (kCacheLine + bytes, std::align_val_t{kCacheLine}));
    new (line) Origin(Origin::heap);
    forbid(line + sizeof(Origin), kCacheLine - sizeof(Origin));
  } else {
    if (share > arena->memory_.size() - arena->used_) throw Arena::Full();
    line = &arena->memory_[arena->used_];
    new (line) Origin(Origin::arena);
  }
  if (arena != nullptr) arena->used_ += share;
  return line + kCacheLine;
}

void free_block(void* block) noexcept {
  if (block == nullptr) return;
  void* line = static_cast<std::byte*>(block) - kCacheLine;
  if (*static_cast<Origin*>(line) == Origin::heap) {
    ::operator delete (line, std::align_val_t{kCacheLine});
  }
}

Arena::Arena(std::span<std::byte> memory)
    : outer_(std::exchange(current_arena, this)),
      only_counts_(memory.data() == nullptr),
      memory_(whole_lines(memory)) {}

Arena::~Arena() { current_arena = outer_; }

std::span<float> Arena::take_rest() {
  const std::span<std::byte> rest = memory_.subspan(std::exchange(used_, memory_.size()));
  return {reinterpret_cast<float*>(rest.data()), rest.size() / sizeof(float)};
}

}  // namespace retain::detail
