# Compiles kernels/cpu once for each instruction set of the target architecture, and leaves the
# object files in RETAIN_KERNEL_OBJECTS. src/ops/code_paths.cpp chooses among them at run time.

set(RETAIN_CODE_PATHS "" CACHE STRING
  "The code paths to build, as in avx2;sse4. Empty means all with vectors, or one in a small build.")
set(known_paths "")

# From the slowest to the fastest. A path without all the kernels borrows from the last with them.
function(retain_add_kernels isa hwy_target sources)
  set(known_paths ${isa} ${known_paths} PARENT_SCOPE)
  if(sources STREQUAL all_kernels)
    set(last_whole_path ${isa})
    set(last_whole_path ${isa} PARENT_SCOPE)
  endif()
  set(base_of_${isa} ${last_whole_path} PARENT_SCOPE)

  set(target retain_kernels_${isa})
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${sources})
  retain_configure(${target})
  # Otherwise file by file, so that a program links only the objects that it needs.
  if(RETAIN_SANITIZERS)
    retain_compile_together(${target})
  endif()
  target_include_directories(${target} SYSTEM PRIVATE ${RETAIN_HIGHWAY_INCLUDE_DIR})
  target_compile_definitions(${target} PRIVATE
    RETAIN_ISA=${isa} RETAIN_HWY_TARGET=${hwy_target}
    HWY_COMPILE_ONLY_$<IF:$<STREQUAL:${isa},scalar>,SCALAR,STATIC> HWY_DISABLE_PCLMUL_AES)
  # Optimised in every build type, or inline functions would be emitted and then merged across
  # instruction sets. No contraction, or two tile sizes could round the same sum differently.
  target_compile_options(${target} PRIVATE
    ${ARGN} -O3 -ffp-contract=off -fno-exceptions -fno-strict-aliasing)
  # Unrolling a tile, and marking the scope of each of its vectors, each triple the time to compile.
  if(RETAIN_SANITIZERS)
    target_compile_options(${target} PRIVATE -O1)
  endif()
  if(RETAIN_SANITIZERS MATCHES address)
    target_compile_options(${target} PRIVATE -fno-sanitize-address-use-after-scope)
  endif()
  if(RETAIN_SANITIZERS MATCHES fuzzer)
    # Tracing their loops would slow the fuzzer down and teach it nothing about a file.
    target_compile_options(${target} PRIVATE -fno-sanitize=fuzzer-no-link)
  endif()
  if(hwy_target STREQUAL HWY_SCALAR)
    # With no unrolling but what the source asks for, and no call to set errno for a square root.
    target_compile_options(${target} PRIVATE -O2 -fno-math-errno)
  endif()
  if(RETAIN_SMALL AND NOT isa STREQUAL scalar AND NOT RETAIN_CODE_PATHS MATCHES "[;,]")
    # With one instruction set, it does no harm that an inline function may be emitted.
    target_compile_options(${target} PRIVATE -Os -fno-asynchronous-unwind-tables -fno-unwind-tables)
    target_compile_definitions(${target} PRIVATE RETAIN_SMALL)
  endif()
  if(hwy_target STREQUAL HWY_NEON AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # Or g++ hoists a tile's loads before it allots registers, and then spills the sums.
    target_compile_options(${target} PRIVATE -fno-schedule-insns)
  endif()
endfunction()

retain_sources(all_kernels kernels/cpu kernels/cpu/attention kernels/cpu/common
  kernels/cpu/pointwise kernels/cpu/products kernels/cpu/retention)
# Nothing else gains from an integer dot product, so those paths borrow the rest.
set(quant_kernels kernels/cpu/products/quant.cpp)

# -march comes first to override a caller's -march=native.
if(EMSCRIPTEN)
  retain_add_kernels(wasm HWY_WASM "${all_kernels}")
elseif(RETAIN_BARE_METAL)
  retain_add_kernels(scalar HWY_SCALAR "${all_kernels}")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(small_path avx2)
  set(sse4_flags -march=x86-64 -msse4.2 -mpopcnt)
  set(avx2_flags ${sse4_flags} -mavx2 -mfma -mf16c -mbmi -mbmi2)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512vl -mavx512dq -mavx512bw)
  if(RETAIN_CODE_PATHS MATCHES scalar)  # For testing the path of a Cortex-M, which has FMA too.
    retain_add_kernels(scalar HWY_SCALAR "${all_kernels}" ${sse4_flags} -mfma)
  endif()
  retain_add_kernels(sse4 HWY_SSE4 "${all_kernels}" ${sse4_flags})
  retain_add_kernels(avx2 HWY_AVX2 "${all_kernels}" ${avx2_flags})
  retain_add_kernels(avx_vnni HWY_AVX2 ${quant_kernels} ${avx2_flags} -mavxvnni)
  retain_add_kernels(avx512 HWY_AVX3 "${all_kernels}" ${avx512_flags})
  retain_add_kernels(avx512_vnni HWY_AVX3 ${quant_kernels} ${avx512_flags} -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(small_path neon)
  # Highway marks its functions +crypto, and g++ inlines them only into the like. The kernels use
  # none of those instructions, so they still run on a Raspberry Pi 4.
  retain_add_kernels(neon HWY_NEON "${all_kernels}" -march=armv8-a+crypto)
  retain_add_kernels(neon_dotprod HWY_NEON ${quant_kernels} -march=armv8.2-a+crypto+dotprod)
  retain_add_kernels(neon_i8mm HWY_NEON ${quant_kernels} -march=armv8.2-a+crypto+dotprod+i8mm)
else()
  message(FATAL_ERROR
    "retain runs on x86-64, AArch64, WebAssembly and Cortex-M, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()

string(REPLACE "," ";" wanted_paths "${RETAIN_CODE_PATHS}")
if(RETAIN_SMALL AND NOT wanted_paths)
  set(wanted_paths ${small_path})
endif()
foreach(path IN LISTS wanted_paths)
  if(NOT path IN_LIST known_paths)
    list(JOIN known_paths ", " known_paths)
    message(FATAL_ERROR "RETAIN_CODE_PATHS names ${path}, but this target has only ${known_paths}")
  endif()
  list(APPEND wanted_paths ${base_of_${path}})
endforeach()

set(RETAIN_KERNEL_OBJECTS "")
set(path_list "")
foreach(path IN LISTS known_paths)
  if(NOT wanted_paths OR path IN_LIST wanted_paths)
    list(APPEND RETAIN_KERNEL_OBJECTS $<TARGET_OBJECTS:retain_kernels_${path}>)
    string(APPEND path_list "RETAIN_PATH(${path},${base_of_${path}})")
  endif()
endforeach()
set_property(SOURCE src/ops/code_paths.cpp src/ops/rows/model_kernels.cpp
  PROPERTY COMPILE_DEFINITIONS "RETAIN_PATHS=${path_list}")
