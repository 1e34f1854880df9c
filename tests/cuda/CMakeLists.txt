if(NOT RETAIN_HAS_CUDA)
  return()
endif()

function(retain_add_cuda_objects target)
  add_library(${target} OBJECT ${ARGN})
  retain_configure(${target})
  target_include_directories(${target} PRIVATE ..)
  target_link_libraries(${target} PRIVATE CUDA::toolkit)
endfunction()

# As objects, the emulator comes before the real runtime on the linker's command line. If it lacks
# a function, the runtime is pulled in as well, and the link fails.
retain_sources(emulator_sources emulator)
retain_add_cuda_objects(retain_emulator ${emulator_sources})
set(emulator_flags -fno-strict-aliasing)
# It runs where it is built, and a warp's lanes fill vectors.
file(STRINGS /proc/cpuinfo has_avx2 REGEX "^flags.* fma .* avx2 " LIMIT_COUNT 1)
if(has_avx2)
  list(APPEND emulator_flags -mavx2 -mfma)
endif()
target_compile_options(retain_emulator PRIVATE ${emulator_flags})
retain_compile_together(retain_emulator)

# For the Python module.
set_target_properties(retain_emulator PROPERTIES CXX_VISIBILITY_PRESET default)
add_library(retain_shared_emulator SHARED EXCLUDE_FROM_ALL $<TARGET_OBJECTS:retain_emulator>)
target_link_libraries(retain_shared_emulator PRIVATE retain_core)
# A version on each symbol, or the module would call the CUDA runtime that PyTorch has loaded.
target_link_options(retain_shared_emulator PRIVATE LINKER:--default-symver)

add_executable(retain-emulated)
set_target_properties(retain-emulated PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(retain-emulated PRIVATE retain_emulator retain_cli)
add_test(NAME Cuda.TheCommandSaysWhatIsMissingOrEmulated
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/command_test.sh
    $<TARGET_FILE:retain> $<TARGET_FILE:retain-emulated>
    ${PROJECT_SOURCE_DIR}/tests/data/golden/ops/ret_fla_chunk_state.safetensors
    $<BOOL:${RETAIN_BUILD_SERVER}>)

# Compiled once, for a GPU and for the emulator.
retain_sources(sources .)
list(FILTER sources INCLUDE REGEX "_test.cpp$")
set(conformance ${sources})
list(FILTER conformance EXCLUDE REGEX "emulator_test.cpp$")
list(REMOVE_ITEM sources ${conformance})
retain_add_cuda_objects(retain_cuda_support device.cpp failed_case.cpp ../model/plain_model.cpp)
retain_add_cuda_objects(retain_conformance ${conformance})
retain_add_cuda_objects(retain_emulator_checks ${sources})
foreach(target retain_cuda_support retain_conformance retain_emulator_checks)
  target_compile_options(${target} PRIVATE -O0)
  retain_compile_together(${target} WHOLE)
  target_link_libraries(${target} PUBLIC retain_test_support GTest::gtest_main)
endforeach()
target_link_libraries(retain_conformance INTERFACE $<TARGET_OBJECTS:retain_cuda_support>)
add_dependencies(retain_conformance retain_cuda_support)

set_source_files_properties(device.cpp PROPERTIES COMPILE_OPTIONS -O1)  # It moves the large arrays.

add_executable(retain_gpu_tests)
target_link_libraries(retain_gpu_tests PRIVATE retain_conformance)
add_test(NAME Cuda.OnAGpu COMMAND retain_gpu_tests)
set_tests_properties(Cuda.OnAGpu PROPERTIES SKIP_REGULAR_EXPRESSION "No GPU to test")

retain_compile_cuda(faults ${CMAKE_CURRENT_SOURCE_DIR}/faults.cu)
add_library(retain_planted_faults STATIC ${faults})
set_target_properties(retain_planted_faults PROPERTIES LINKER_LANGUAGE CXX)

function(retain_add_emulated_tests target emulator)
  add_executable(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE
    ${emulator} retain_conformance retain_emulator_checks retain_planted_faults)
endfunction()

retain_add_emulated_tests(retain_emulated_tests retain_emulator)
gtest_discover_tests(retain_emulated_tests TEST_FILTER -*OnAFullGpu*:CudaChecker.* TEST_PREFIX Emulated.
  DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)

# emulated_NAME has NAME_test.cpp alone, for whoever is working on it.
foreach(source IN LISTS conformance sources)
  string(REGEX REPLACE ".*/(.*)_test.cpp" "emulated_\\1" target ${source})
  add_executable(${target} EXCLUDE_FROM_ALL ${source})
  retain_configure(${target})
  target_compile_options(${target} PRIVATE -O0)
  target_include_directories(${target} PRIVATE ..)
  target_link_libraries(${target} PRIVATE
    retain_emulator retain_cuda_support retain_planted_faults CUDA::toolkit)
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endforeach()

# For .ci/cuda. Kernels touch memory only through the emulator, so only it and the host side are
# compiled again.
foreach(sanitizer address thread)
  set(emulator retain_emulator_${sanitizer})
  retain_add_cuda_objects(${emulator} EXCLUDE_FROM_ALL ${emulator_sources})
  target_compile_options(${emulator} PRIVATE -O2 -g1 ${emulator_flags})
  retain_compile_together(${emulator})
  target_link_options(${emulator} INTERFACE -fsanitize=${sanitizer})
  set_target_properties(${emulator} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  retain_add_emulated_tests(retain_emulated_tests_${sanitizer} ${emulator} EXCLUDE_FROM_ALL)
endforeach()
target_compile_options(retain_emulator_address PRIVATE -fsanitize=address)
retain_sources(host_sources ${PROJECT_SOURCE_DIR}/src/backend/cuda)
retain_add_cuda_objects(retain_host_address EXCLUDE_FROM_ALL ${host_sources} ${RETAIN_CUDA_MODEL_SOURCES})
retain_compile_together(retain_host_address WHOLE)
target_compile_options(retain_host_address PRIVATE -O0 -g1 -fsanitize=address)
set_target_properties(retain_host_address PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(retain_emulated_tests_address PRIVATE retain_host_address)
target_compile_definitions(retain_emulator_thread PRIVATE RETAIN_EMULATOR_FINDS_RACES)

# For tools/gpu-check: build/pack/gpu and, to rehearse with, build/pack/emulated. Objects come
# before libraries, so these kernels take the place of those in retain::cuda.
retain_compile_cuda(pack_kernels FOR_PACK ${RETAIN_CUDA_KERNELS})
add_library(retain_pack_kernels OBJECT EXCLUDE_FROM_ALL ${pack_kernels})
set_target_properties(retain_pack_kernels PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(retain_pack_kernels INTERFACE ${pack_kernels})

function(retain_add_pack kind runtime)
  add_custom_target(retain_pack_${kind})
  set(names retain tests bench)
  set(parts retain_cli retain_conformance retain_benchmarks)
  foreach(name objects IN ZIP_LISTS names parts)
    set(target retain_pack_${kind}_${name})
    add_executable(${target} EXCLUDE_FROM_ALL)
    target_link_libraries(${target} PRIVATE ${runtime} ${objects})
    # Unlike RUNPATH, RPATH also holds for what a library needs in turn.
    target_link_options(${target} PRIVATE -s LINKER:--gc-sections,--disable-new-dtags)
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name}
      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/pack/${kind} BUILD_RPATH $ORIGIN/../lib)
    add_dependencies(retain_pack_${kind} ${target})
  endforeach()
endfunction()

if(RETAIN_BUILD_BENCHMARKS)
  retain_add_pack(gpu retain_pack_kernels)
  retain_add_pack(emulated retain_emulator)
endif()
