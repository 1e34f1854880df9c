// All that a Cortex-M7 needs before main, and the heap behind newlib's malloc.
#include "board.h"

#include <errno.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CPACR (*(volatile uint32_t*)0xE000ED88)
#define SYSTICK_CONTROL (*(volatile uint32_t*)0xE000E010)
#define SYSTICK_RELOAD (*(volatile uint32_t*)0xE000E014)
#define SYSTICK_VALUE (*(volatile uint32_t*)0xE000E018)

enum { TICK_MASK = 0xFFFFFF, UNUSED_STACK = 0x5AFE57AC };

// From board.ld.
extern uint32_t stack_start[], stack_end[];
extern char data_in_flash[], data_start[], data_end[], bss_start[], end[], ram_end[];
extern void (*constructors_start[])(void), (*constructors_end[])(void);

int main(void);
void initialise_monitor_handles(void);

void board_reset(void) {
  CPACR |= 0xF << 20;  // Turns the FPU on.
  __asm__ volatile("dsb\n isb" ::: "memory");
  memcpy(data_start, data_in_flash, data_end - data_start);
  memset(bss_start, 0, end - bss_start);
  SYSTICK_RELOAD = TICK_MASK;
  SYSTICK_CONTROL = 5;  // On the processor's clock, with no interrupt.
  board_stack_bytes();
  initialise_monitor_handles();
  for (void (**construct)(void) = constructors_start; construct < constructors_end; ++construct) {
    (*construct)();
  }
  const int status = main();
  fflush(NULL);
  _exit(status);
}

__attribute__((used)) static void report_fault(void) {
  fputs("The processor faulted.\n", stderr);
  _exit(3);
}

/// The stack may be what has failed.
__attribute__((naked)) static void fault(void) {
  __asm__("ldr r0, =stack_end\n mov sp, r0\n b report_fault");
}

/// Reset, NMI and HardFault, which stands for every other fault.
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {board_reset,
                                                                                   fault, fault};

// The libraries name these for a program's exit, where this one destroys nothing.
void* __dso_handle;
void _fini(void) {}

/// In place of std::terminate's message, which would bring in 30 kB to demangle a name.
void _ZN9__gnu_cxx27__verbose_terminate_handlerEv(void) { abort(); }

static char* heap_top = end;
static char* heap_peak = end;
static unsigned heap_calls;

void* _sbrk(ptrdiff_t bytes) {
  if (bytes > ram_end - heap_top) {
    errno = ENOMEM;
    return (void*)-1;
  }
  heap_top += bytes;
  if (heap_top > heap_peak) heap_peak = heap_top;
  return heap_top - bytes;
}

// newlib calls these around all that it does to the heap.
void __malloc_lock(struct _reent* task) { (void)task, ++heap_calls; }
void __malloc_unlock(struct _reent* task) { (void)task; }

unsigned board_heap_calls(void) { return heap_calls; }

unsigned board_ram_bytes(void) { return heap_peak - (char*)stack_start; }

unsigned board_stack_bytes(void) {
  volatile uint32_t* word = stack_start;
  while (*word == UNUSED_STACK) ++word;
  const unsigned bytes = (stack_end - word) * sizeof *word;
  uint32_t* in_use;
  __asm__ volatile("mov %0, sp" : "=r"(in_use));
  while (word < in_use) *word++ = UNUSED_STACK;
  return bytes;
}

uint32_t board_clock(void) { return SYSTICK_VALUE; }

uint32_t board_ticks_since(uint32_t reading) { return (reading - SYSTICK_VALUE) & TICK_MASK; }

uint32_t board_instructions_per_tick(void) {
  enum { INSTRUCTIONS = 2000000 };
  uint32_t turns = INSTRUCTIONS / 2;
  const uint32_t start = board_clock();
  __asm__ volatile("1: subs %0, #1\n bne 1b" : "+r"(turns) : : "cc");
  const uint32_t ticks = board_ticks_since(start);
  return (INSTRUCTIONS + ticks / 2) / ticks;
}
