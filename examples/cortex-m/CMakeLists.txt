# Configure it with the toolchain file cortex-m7.cmake, against the installed cortex-m7 build.
cmake_minimum_required(VERSION 3.25)
project(retain_cortex_m_example LANGUAGES C CXX)

set(MODEL sensor_model.c CACHE FILEPATH "What `retain convert` wrote, with the symbol sensor_model")
find_package(retain 0.1 REQUIRED COMPONENTS model)

# Semihosting, which rdimon.specs brings, leads standard input and output to the debugger or QEMU.
add_library(board OBJECT board.c)
target_link_options(board INTERFACE -nostartfiles --specs=rdimon.specs
  -T ${CMAKE_CURRENT_SOURCE_DIR}/board.ld LINKER:--print-memory-usage)
set_property(TARGET board PROPERTY INTERFACE_LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/board.ld)

add_executable(sensor main.c ${MODEL})
target_link_libraries(sensor PRIVATE board retain::model)

# Runs it under QEMU, as build/run < frames.f32 > outputs.f32.
list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " qemu)
file(GENERATE OUTPUT run CONTENT "#!/bin/sh\nexec ${qemu} \"\${1:-$<TARGET_FILE:sensor>}\"\n"
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
