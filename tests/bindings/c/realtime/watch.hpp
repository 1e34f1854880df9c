// Watches code for what an audio thread must not do.
#pragma once

#include <functional>
#include <string>

namespace retain::test {

/// Runs `body` in a child process. Returns "" if it succeeds, or else "failed", "allocated",
/// "took a lock" or "made a system call".
///
/// This program replaces the C library's allocator and locks with ones that count, and the kernel
/// ends the child at its first system call.
std::string watch(const std::function<bool()>& body);

/// False under an emulator, where `watch` sees only allocations and locks.
bool can_watch_system_calls();

/// How many blocks are on the heap.
long heap_blocks();

}  // namespace retain::test
