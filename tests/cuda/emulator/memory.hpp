#pragma once

#include "cuda/emulator/machine.hpp"

namespace retain::emulator {

/// Device addresses are not the host's, so neither side can use the other's by mistake. Returns 0
/// if there is no room. The memory starts as NaN.
Word allocate_global(std::size_t bytes);
/// Returns whether `address` was an allocation.
bool free_global(Word address);
/// Null unless all the bytes lie in one allocation.
char* find_global(Word address, std::size_t bytes);

enum class Access { read, write, atomic };

/// Where a lane's access falls. Throws Fault if it is misaligned or out of bounds.
char* reach(const Warp& warp, int lane, Space space, Word address, int bytes, Access access);

}  // namespace retain::emulator
