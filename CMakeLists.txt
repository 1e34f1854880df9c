cmake_minimum_required(VERSION 3.25)
project(retain VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "A runtime for retention: xPos attention without the softmax")

include(CMakeDependentOption)
string(COMPARE EQUAL "${CMAKE_SYSTEM_NAME}" Generic RETAIN_BARE_METAL)
cmake_dependent_option(RETAIN_SMALL "Build for converted models alone, without text, archives or CUDA"
  OFF "NOT RETAIN_BARE_METAL" ON)
cmake_dependent_option(RETAIN_BUILD_MODEL "Build retain::model as well as retain::core" ON
  "NOT RETAIN_SMALL" ON)
cmake_dependent_option(RETAIN_BUILD_CHECK "Build retain::check" ON
  "RETAIN_BUILD_MODEL;NOT RETAIN_SMALL" OFF)
cmake_dependent_option(RETAIN_BUILD_CLI "Build the retain command" ${PROJECT_IS_TOP_LEVEL}
  RETAIN_BUILD_CHECK OFF)
cmake_dependent_option(RETAIN_BUILD_SERVER "Build `retain serve`" ON RETAIN_BUILD_CLI OFF)
cmake_dependent_option(RETAIN_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL}
  "NOT RETAIN_SMALL" OFF)
cmake_dependent_option(RETAIN_BUILD_BENCHMARKS "Build the Google Benchmark suite"
  ${PROJECT_IS_TOP_LEVEL} "NOT RETAIN_SMALL" OFF)
cmake_dependent_option(RETAIN_BUILD_PYTHON "Build the Python module" OFF RETAIN_BUILD_CHECK OFF)
option(RETAIN_INSTALL "Install the libraries, their headers and the packages' files" ${PROJECT_IS_TOP_LEVEL})
set(RETAIN_COMPILE_BY folder CACHE STRING
  "file, folder or target: larger units build sooner from cold, and later after an edit")
if(NOT RETAIN_COMPILE_BY MATCHES "^(file|folder|target)$")
  message(FATAL_ERROR "RETAIN_COMPILE_BY must be file, folder or target, not ${RETAIN_COMPILE_BY}")
endif()
option(RETAIN_WARNINGS_ARE_ERRORS "Stop at a compiler warning" OFF)
set(RETAIN_SANITIZERS "" CACHE STRING "Passed to -fsanitize=, as in address,undefined")

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
if(EMSCRIPTEN)
  include(cmake/Emscripten.cmake)
endif()
include(cmake/Dependencies.cmake)
include(cmake/Kernels.cmake)

retain_sources(sources src/base src/ops src/ops/attention src/ops/retention src/ops/rows
  src/bindings/c/core)
if(RETAIN_BARE_METAL)
  list(FILTER sources EXCLUDE REGEX "/(cgroup|thread_pool).cpp$")
endif()
add_library(retain_core STATIC ${sources} ${RETAIN_KERNEL_OBJECTS})
retain_configure(retain_core)
if(NOT RETAIN_BARE_METAL)
  target_link_libraries(retain_core PRIVATE Threads::Threads)
endif()
# Angle::from_radians counts on each product being rounded as it is written.
set_source_files_properties(src/ops/spec.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

if(RETAIN_SMALL)
  include(cmake/Small.cmake)
else()
  include(cmake/Cuda.cmake)
endif()

# A file with options of its own is compiled apart from its folder, even if they come to nothing.
if(NOT RETAIN_SMALL AND NOT CMAKE_BUILD_TYPE MATCHES "^(Debug|MinSizeRel)$")
  # What sets up, copies or only passes a call on is compiled for size.
  retain_sources(sources src/bindings/c/core)
  set_property(SOURCE ${sources} src/base/cgroup.cpp src/base/fail.cpp src/base/memory.cpp
    src/ops/code_paths.cpp src/ops/prepared_spec.cpp src/ops/spec.cpp src/ops/workers.cpp
    src/ops/attention/attention.cpp src/ops/attention/cache.cpp src/ops/attention/places.cpp
    src/ops/attention/prepared_attention.cpp
    src/ops/retention/packed_state.cpp src/ops/retention/state.cpp src/ops/retention/undo_log.cpp
    APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
endif()
# Otherwise file by file, so that a program links only the objects that it needs.
if(RETAIN_SANITIZERS AND NOT RETAIN_SMALL)
  retain_compile_together(retain_core)
  retain_compile_together(retain_cuda)
endif()

if(RETAIN_BUILD_MODEL AND NOT RETAIN_SMALL)
  retain_sources(sources src/base/files src/base/strings src/bindings/c/model src/calibrate
    src/formats src/formats/checkpoint src/formats/pytorch src/formats/state src/generate
    src/generate/serving src/import src/import/dialects src/inspect src/model src/model/mixers
    src/openai src/runtime src/text src/text/template)
  add_library(retain_model STATIC ${sources})
  retain_configure(retain_model)
  retain_precompile(retain_model)
  retain_compile_together(retain_model)
  # A fused product would give another θ, and so another fingerprint, on another machine.
  set_source_files_properties(src/import/rope.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
  target_link_libraries(retain_model PUBLIC retain_core)
  retain_link_dependencies(retain_model Eigen3::Eigen nlohmann_json::nlohmann_json retain_pcre2
    retain_utf8proc retain_xxhash retain_libzip retain_sentencepiece)
endif()

if(RETAIN_BUILD_CHECK OR RETAIN_BUILD_TESTS)
  retain_sources(sources src/reference)
  add_library(retain_reference STATIC ${sources})
  retain_configure(retain_reference)
  target_link_libraries(retain_reference PUBLIC retain_core)
  retain_link_dependencies(retain_reference Eigen3::Eigen)
  retain_compile_together(retain_reference)
  if(RETAIN_SANITIZERS)  # Or the operators' tests spend most of their time in Eigen's wrappers.
    target_compile_options(retain_reference PRIVATE -O2)
  endif()
endif()

if(RETAIN_BUILD_CHECK)
  retain_sources(sources src/check src/check/diagnosis src/check/report)
  add_library(retain_check STATIC ${sources})
  retain_configure(retain_check)
  retain_compile_together(retain_check)
  target_link_libraries(retain_check PUBLIC retain_model retain_reference retain_cuda)
  retain_link_dependencies(retain_check Eigen3::Eigen nlohmann_json::nlohmann_json)
endif()

if(RETAIN_HAS_LIBCURL)
  retain_sources(sources src/hub)
  add_library(retain_hub STATIC ${sources})
  retain_configure(retain_hub)
  retain_optimise_lightly(retain_hub)
  retain_compile_together(retain_hub)
  # It opens the two libraries itself, once it needs them.
  target_include_directories(retain_hub SYSTEM PRIVATE ${RETAIN_LIBCURL_INCLUDE_DIRS})
  target_link_directories(retain_hub INTERFACE "$<BUILD_INTERFACE:${RETAIN_LIBCURL_LIBRARY_DIRS}>")
  target_link_libraries(retain_hub PUBLIC retain_model PRIVATE ${CMAKE_DL_LIBS})
  retain_link_dependencies(retain_hub nlohmann_json::nlohmann_json)
endif()

include(cmake/PublicTargets.cmake)
if(RETAIN_INSTALL AND NOT EMSCRIPTEN)
  include(cmake/Install.cmake)
endif()

if(RETAIN_BUILD_PYTHON)
  add_subdirectory(src/bindings/python)
endif()

if(EMSCRIPTEN)
  add_subdirectory(src/bindings/wasm)
endif()

if(RETAIN_BUILD_SERVER)
  add_subdirectory(tools/serve)
endif()

if(RETAIN_BUILD_CLI)
  add_subdirectory(tools/cli)
endif()

if(RETAIN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(RETAIN_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
