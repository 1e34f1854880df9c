# Cross-compiles with Debian's gcc-arm-none-eabi and libstdc++-arm-none-eabi-newlib for a Cortex-M7
# with no operating system. It asks only for single precision, so it suits either of the M7's FPUs.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR cortex-m7)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_CXX_COMPILER arm-none-eabi-g++)
set(CMAKE_C_FLAGS_INIT "-mcpu=cortex-m7 -mthumb -mfloat-abi=hard -mfpu=fpv5-sp-d16")
set(CMAKE_CXX_FLAGS_INIT "${CMAKE_C_FLAGS_INIT} -Wno-psabi")
# No program links without a board's start-up code.
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)

# Each instruction takes a nanosecond of the board's time, so its timers count instructions.
find_program(RETAIN_QEMU qemu-system-arm)
if(RETAIN_QEMU)
  set(CMAKE_CROSSCOMPILING_EMULATOR ${RETAIN_QEMU} -machine mps2-an500 -display none -monitor none
    -serial none -semihosting -icount shift=0 -kernel)
endif()
