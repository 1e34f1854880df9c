# Cross-compiles with Debian's g++-aarch64-linux-gnu, and runs tests under qemu-user as a
# Cortex-A72, which has NEON and nothing later.
#
#     sudo dpkg --add-architecture arm64 && sudo apt-get update
#     sudo apt-get install g++-aarch64-linux-gnu qemu-user libpcre2-dev:arm64 libutf8proc-dev:arm64
#     cmake -B build-arm --toolchain cmake/aarch64.cmake -DRETAIN_BUILD_TESTS=OFF -DRETAIN_BUILD_BENCHMARKS=OFF
#
# Give your own project this file too. In place of multiarch, -DRETAIN_ARM_ROOT=DIR takes unpacked
# packages.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
find_program(RETAIN_QEMU qemu-aarch64)
if(RETAIN_QEMU)
  set(CMAKE_CROSSCOMPILING_EMULATOR ${RETAIN_QEMU} -cpu cortex-a72 -L /usr/aarch64-linux-gnu)
endif()

# pkg-config must not offer the host's libraries.
set(RETAIN_ARM_ROOT "$ENV{RETAIN_ARM_ROOT}" CACHE PATH
  "A folder with arm64 packages unpacked in it. Empty means Debian's multiarch, such as libpcre2-dev:arm64.")
set(ENV{PKG_CONFIG_LIBDIR} "${RETAIN_ARM_ROOT}/usr/lib/aarch64-linux-gnu/pkgconfig")
set(ENV{PKG_CONFIG_PATH} "")
if(RETAIN_ARM_ROOT)
  set(ENV{PKG_CONFIG_SYSROOT_DIR} "${RETAIN_ARM_ROOT}")
  list(APPEND CMAKE_PREFIX_PATH "${RETAIN_ARM_ROOT}/usr")
endif()

# Debian ships GoogleTest's source, which saves a download.
if(EXISTS /usr/src/googletest)
  set(FETCHCONTENT_SOURCE_DIR_GOOGLETEST /usr/src/googletest CACHE PATH "")
endif()
