/* The addresses are those of Arm's MPS2 board with the AN500 image. It has more memory, but a
   program does not link if it needs more than this, and its heap ends where this RAM does. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 512000
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = DEFINED(ram_bytes) ? ram_bytes : 128000
}

ENTRY(board_reset)

SECTIONS {
  .text : {
    LONG(stack_end)
    KEEP(*(.vectors))
    *(.text .text.* .rodata .rodata.* .ARM.extab*)
    . = ALIGN(4);
    constructors_start = .;
    KEEP(*(SORT(.init_array.*) .init_array))
    constructors_end = .;
  } > FLASH

  /* Inside the library an error is a C++ exception, which needs this table. */
  .ARM.exidx : {
    __exidx_start = .;
    *(.ARM.exidx*)
    __exidx_end = .;
  } > FLASH

  /* First, so that it overflows into a fault and not into the data. */
  .stack (NOLOAD) : {
    stack_start = .;
    . += 16K;
    stack_end = .;
  } > RAM

  .data : ALIGN(8) {
    data_start = .;
    *(.data .data.*)
    data_end = .;
  } > RAM AT > FLASH
  data_in_flash = LOADADDR(.data);

  .bss (NOLOAD) : {
    bss_start = .;
    *(.bss .bss.* COMMON)
    . = ALIGN(8);
    end = .;
  } > RAM
  ram_end = ORIGIN(RAM) + LENGTH(RAM);
}
