cmake_minimum_required(VERSION 3.25)
project(retain VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "A runtime for retention: xPos attention without the softmax")

include(CMakeDependentOption)
option(RETAIN_BUILD_MODEL "Build retain::model as well as retain::core" ON)
cmake_dependent_option(RETAIN_BUILD_CLI "Build the retain command" ${PROJECT_IS_TOP_LEVEL}
  RETAIN_BUILD_MODEL OFF)
option(RETAIN_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(RETAIN_BUILD_BENCHMARKS "Build the Google Benchmark suite" ${PROJECT_IS_TOP_LEVEL})
option(RETAIN_WARNINGS_ARE_ERRORS "Stop at a compiler warning" OFF)
set(RETAIN_SANITIZERS "" CACHE STRING "Passed to -fsanitize=, as in address,undefined")

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Kernels.cmake)

add_library(retain_core STATIC
  src/core/code_paths.cpp
  src/core/engine.cpp
  src/core/spec.cpp
  src/core/thread_pool.cpp
  src/core/types.cpp
  src/ops/dense.cpp
  src/ops/plan.cpp
  src/ops/retention.cpp
  src/ops/state.cpp
  src/ops/views.cpp
  ${RETAIN_KERNEL_OBJECTS})
add_library(retain::core ALIAS retain_core)
retain_configure(retain_core)
target_link_libraries(retain_core PRIVATE Threads::Threads)
# Angle::from_radians counts on each product being rounded as it is written.
set_source_files_properties(src/core/spec.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

if(RETAIN_BUILD_MODEL)
  add_library(retain_model STATIC
    src/io/file.cpp
    src/io/json.cpp
    src/io/safetensors.cpp
    src/io/tensor.cpp
    src/model/checkpoint.cpp
    src/model/dialects.cpp
    src/model/forward.cpp
    src/model/model.cpp
    src/model/sampler.cpp
    src/model/scorer.cpp
    src/model/stream.cpp
    src/text/added_tokens.cpp
    src/text/bpe.cpp
    src/text/text_decoder.cpp
    src/text/text_encoder.cpp
    src/text/tokenizer.cpp
    src/text/tokenizer_json.cpp
    src/text/utf8.cpp
    src/text/word_pattern.cpp)
  add_library(retain::model ALIAS retain_model)
  retain_configure(retain_model)
  target_link_libraries(retain_model
    PUBLIC retain::core
    PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json retain_pcre2 retain_utf8proc)
endif()

# The reference and the checker serve the command and the tests, and are not public.
if(RETAIN_BUILD_CLI OR RETAIN_BUILD_TESTS)
  add_library(retain_reference STATIC src/reference/retention.cpp)
  retain_configure(retain_reference)
  target_link_libraries(retain_reference PUBLIC retain::core PRIVATE Eigen3::Eigen)
endif()

if(RETAIN_BUILD_CLI)
  add_library(retain_check STATIC src/check/case.cpp src/check/case_run.cpp src/check/check.cpp)
  retain_configure(retain_check)
  target_link_libraries(retain_check PUBLIC retain::model retain_reference)
  add_subdirectory(tools/cli)
endif()

if(RETAIN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(RETAIN_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
