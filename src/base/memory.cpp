#include "base/memory.hpp"

#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#if defined(__linux__)
#include <sys/mman.h>
#include <unistd.h>
#endif

#include "base/platform.hpp"

namespace retain::detail {
namespace {

RETAIN_THREAD_LOCAL Arena* current_arena = nullptr;

/// A cache line comes before each block, and starts with this. It is as far from the block as it
/// can be, so that AddressSanitizer can watch the bytes between.
enum class Origin : std::uint64_t { heap, huge_pages, shared_pages, arena };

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

std::align_val_t alignment_of(Origin origin) {
  return std::align_val_t{origin == Origin::huge_pages ? kHugePage : kCacheLine};
}

#if defined(__linux__) && !defined(RETAIN_ADDRESS_SANITIZER) && !defined(__SANITIZE_ADDRESS__)
struct SharedHeader {
  Origin origin;
  std::size_t bytes;
};

/// A layer's state is smaller than a huge page, yet is read a fifth faster from one. So such blocks
/// are cut one after another from a larger mapping, and each is unmapped on its own. Null if the
/// heap should serve.
std::byte* allocate_in_shared_pages(std::size_t bytes) {
  constexpr std::size_t kMapping = 16 * kHugePage;
  static std::mutex mutex;
  static std::span<std::byte> rest;
  static std::size_t asked = 0;
  if (bytes < kHugePage / 8 || bytes >= 2 * kHugePage) return nullptr;
  // Waiting could hang the child of a fork.
  const std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock) return nullptr;
  if (asked < 2 * kHugePage) {  // A small program is spared a page that it would not fill.
    asked += bytes;
    return nullptr;
  }
  bytes = round_up(bytes, getpagesize());
  if (bytes > rest.size()) {
    void* start =
        mmap(nullptr, kMapping, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return nullptr;
    madvise(start, kMapping, MADV_HUGEPAGE);
    if (!rest.empty()) munmap(rest.data(), rest.size());
    rest = {static_cast<std::byte*>(start), kMapping};
  }
  std::byte* line = std::exchange(rest, rest.subspan(bytes)).data();
  new (line) SharedHeader{Origin::shared_pages, bytes};
  return line;
}
void free_shared_pages(void* line) { munmap(line, static_cast<SharedHeader*>(line)->bytes); }
#else
std::byte* allocate_in_shared_pages(std::size_t) { return nullptr; }
void free_shared_pages(void*) {}
#endif

/// A large model's state is made several times as fast in huge pages. Only whole ones are asked
/// for, so they add nothing to the resident memory.
std::byte* allocate_on_heap(std::size_t bytes) {
  if (std::byte* line = allocate_in_shared_pages(bytes)) return line;
#if defined(__linux__)
  const Origin origin = bytes >= 2 * kHugePage ? Origin::huge_pages : Origin::heap;
#else
  const Origin origin = Origin::heap;
#endif
  auto* line = static_cast<std::byte*>(::operator new(bytes, alignment_of(origin)));
#if defined(__linux__)
  if (origin == Origin::huge_pages) madvise(line, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  new (line) Origin(origin);
  return line;
}

}  // namespace

void* allocate_block(std::size_t bytes) {
  Arena* arena = current_arena;
  const std::size_t share = (bytes + 2 * kCacheLine - 1) / kCacheLine * kCacheLine;
  if (share < bytes) throw std::bad_alloc();
  std::byte* line = nullptr;
  if (arena == nullptr || arena->only_counts_) {
    line = allocate_on_heap(kCacheLine + bytes);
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
  const Origin origin = *static_cast<Origin*>(line);
  if (origin == Origin::shared_pages) return free_shared_pages(line);
  if (origin != Origin::arena) ::operator delete(line, alignment_of(origin));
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
