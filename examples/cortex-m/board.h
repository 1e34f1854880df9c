// What the example measures of the board that it runs on.
#pragma once

#include <stdint.h>

/// Calls of malloc, free and their like so far.
unsigned board_heap_calls(void);
/// The most RAM that has been taken: all of the stack's room, the data, and the heap at its peak.
unsigned board_ram_bytes(void);
/// The deepest that the stack has been since the last call.
unsigned board_stack_bytes(void);

/// A reading of SysTick, and the ticks since one, of which there must be fewer than 2²⁴.
uint32_t board_clock(void);
uint32_t board_ticks_since(uint32_t reading);
/// From a loop of known length. QEMU's -icount gives every instruction the same time, and a real
/// processor does not.
uint32_t board_instructions_per_tick(void);
