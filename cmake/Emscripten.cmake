# What all code in a WebAssembly module must share, the libraries' too.
add_compile_options(-msimd128 -fwasm-exceptions -Wno-unused-command-line-argument)
add_link_options(-msimd128 -fwasm-exceptions)

# The host's libraries are of no use, and a module cannot write machine code.
set(CMAKE_DISABLE_FIND_PACKAGE_PkgConfig ON)
set(PCRE2_SUPPORT_JIT OFF CACHE BOOL "")
# Linking each of PCRE2's probes would take seconds.
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
# ccache would start Emscripten's slow driver twice for each file.
set(CMAKE_CXX_COMPILER_LAUNCHER "")
