include(GoogleTest)

add_library(retain_test_support STATIC support/problem.cpp)
retain_configure(retain_test_support)
retain_optimise_lightly(retain_test_support)
target_include_directories(retain_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(retain_test_support PUBLIC retain_reference GTest::gmock GTest::gtest)

# Under AddressSanitizer, starting a process takes longer than most tests, so they share a few.
function(retain_add_shards target)
  # These are long only by repeating their calls. A _vnni path differs only in its integer products.
  set(left_out *NoneInAMillionCalls* *AnEndlessRun* Check.SamplesLongStreams* TextMemory.* *_vnni_*
    Diagnosis.NamesNoCause* SavedRun.MayBeCutAfterEvery* Scheduler.ReadsOnlyTheLastExchangeOfALong*
    Calibrated.Q4OfATrainedModel* Killed.* *BelowFloat32Precision* GoldenCheck.*)
  list(JOIN left_out : left_out)
  foreach(shard RANGE 7)
    add_test(NAME ${target}.${shard} COMMAND ${target} --gtest_brief=1 --gtest_filter=-${left_out})
    set_tests_properties(${target}.${shard} PROPERTIES
      ENVIRONMENT "GTEST_TOTAL_SHARDS=8;GTEST_SHARD_INDEX=${shard}")
  endforeach()
  add_test(NAME ${target}.vnni
    COMMAND ${target} --gtest_brief=1 --gtest_filter=*Quantized*_vnni_*:KeptModel.*_vnni_*)
endfunction()

# The linker keeps the first copy of an inline function, and the tests' copies are neither optimised
# nor under UBSan. So the libraries come first, and whole.
function(retain_link_libraries_first target)
  list(TRANSFORM tested_libraries REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)
  target_link_options(${target} PRIVATE LINKER:--whole-archive ${archives} LINKER:--no-whole-archive)
endfunction()

function(retain_add_tests target)
  add_executable(${target} ${ARGN})
  retain_configure(${target})
  target_compile_options(${target} PRIVATE -O0)  # Compiling takes longer than running.
  retain_compile_together(${target} WHOLE)
  target_link_libraries(${target} PRIVATE retain_test_support GTest::gtest_main)
  retain_link_libraries_first(${target})
  if(RETAIN_SANITIZERS MATCHES undefined)
    target_compile_options(${target} PRIVATE -fno-sanitize=undefined -g0)
  endif()
  if(RETAIN_SANITIZERS MATCHES address)
    retain_add_shards(${target})
  else()
    gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
  endif()
endfunction()

# These need only retain::core.
set(tested_libraries retain_reference retain_core)
retain_sources(sources ops reference)
list(FILTER sources EXCLUDE REGEX "/property_test.cpp$")
retain_add_tests(retain_core_tests ${sources})
target_link_libraries(retain_core_tests PRIVATE Eigen3::Eigen)

if(NOT RETAIN_SANITIZERS AND NOT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
  add_test(NAME Kernels.ShareNoCodeAcrossInstructionSets
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=${RETAIN_KERNEL_OBJECTS}"
      -P ${CMAKE_CURRENT_SOURCE_DIR}/ops/kernel_symbols.cmake)
endif()

if(NOT RETAIN_BUILD_MODEL)
  return()
endif()

target_sources(retain_test_support PRIVATE support/files.cpp)
target_link_libraries(retain_test_support PUBLIC retain_model nlohmann_json::nlohmann_json)
list(PREPEND tested_libraries retain_model)
if(RETAIN_BUILD_CLI)
  target_link_libraries(retain_test_support PUBLIC retain_check)
  list(PREPEND tested_libraries retain_check)
  set(program $<TARGET_FILE:retain>)
endif()
set_property(SOURCE support/files.cpp PROPERTY COMPILE_DEFINITIONS
  RETAIN_SOURCE_DIR="${PROJECT_SOURCE_DIR}" RETAIN_PROGRAM="${program}")

if(RETAIN_SANITIZERS MATCHES fuzzer)
  retain_sources(sources fuzz/libfuzzer)
  add_executable(retain_fuzz ${sources} fuzz/mutate.cpp fuzz/targets.cpp)
  retain_configure(retain_fuzz)
  target_link_libraries(retain_fuzz PRIVATE retain_test_support retain_check)
  target_link_options(retain_fuzz PRIVATE -fsanitize=fuzzer)
  return()
endif()

retain_sources(sources threads)
retain_add_tests(retain_thread_tests ${sources})
if(RETAIN_SANITIZERS STREQUAL thread)
  return()
endif()

retain_sources(sources bindings/c)
# Apart, because it replaces malloc, as the sanitizers do. qemu has no seccomp.
if(NOT RETAIN_SANITIZERS AND NOT CMAKE_CROSSCOMPILING)
  retain_sources(real_time_sources bindings/c/realtime)
  retain_add_tests(retain_real_time_tests ${real_time_sources})
  target_link_libraries(retain_real_time_tests PRIVATE ${CMAKE_DL_LIBS})
  list(APPEND c_tests retain_real_time_tests)
endif()
retain_add_tests(retain_c_tests ${sources})
target_compile_definitions(retain_c_tests PRIVATE RETAIN_PROJECT_VERSION="${PROJECT_VERSION}")
foreach(target retain_c_tests ${c_tests})
  target_compile_options(${target} PRIVATE -Wno-missing-field-initializers)
endforeach()

if(NOT RETAIN_BUILD_CLI)
  retain_sources(sources calibrate generate import model runtime text)
  retain_add_tests(retain_tests ${sources})
  return()
endif()

retain_sources(sources base calibrate check cli formats fuzz generate import model runtime text)
retain_add_tests(retain_tests ${sources} ops/property_test.cpp)
target_link_libraries(retain_tests PRIVATE rapidcheck retain_libedit)
add_dependencies(retain_tests retain)

# Apart, because it replaces operator new.
retain_sources(sources allocation)
retain_add_tests(retain_allocation_tests ${sources})

add_test(NAME Install.FindsTheBundledModelAfterAMove
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/cli/install_test.sh ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR})

add_subdirectory(cuda)
