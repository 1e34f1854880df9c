if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  find_program(RETAIN_CCACHE ccache)
  if(RETAIN_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    # With a base directory, checkouts in different places share their results.
    # Compilers are quicker on huge pages.
    set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_NOHASHDIR=1 CCACHE_SLOPPINESS=pch_defines,time_macros
      GLIBC_TUNABLES=glibc.malloc.hugetlb=1 ${RETAIN_CCACHE})
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

# The settings of every target that this project compiles.
function(retain_configure target)
  # A parent project in C alone knows no C++ compiler, and could not be given its features.
  target_compile_features(${target}
    PRIVATE cxx_std_20 INTERFACE $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  if(RETAIN_BARE_METAL)
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_definitions(${target} PRIVATE RETAIN_BARE_METAL)
  endif()
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/kernels)
  # A parent project's -ffast-math would undo the numerical rules.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -fno-fast-math)
  # The same objects make the static and the shared library, and a linker can drop what is unused.
  target_compile_options(${target} PRIVATE
    -fno-semantic-interposition -ffunction-sections -fdata-sections)
  # g++ spends a tenth of its time collecting garbage, unless it may keep this many KiB.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=500000>)
  if(RETAIN_WARNINGS_ARE_ERRORS)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  if(RETAIN_SANITIZERS)
    target_compile_options(${target} PRIVATE
      -fsanitize=${RETAIN_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    # Instrumented code makes g++ see uninitialised members inside std::optional.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
    target_link_options(${target} PUBLIC -fsanitize=${RETAIN_SANITIZERS})
  endif()
endfunction()

# Sets `variable` to the source files of the given folders.
function(retain_sources variable)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB files ${patterns})
  set(${variable} ${files} PARENT_SCOPE)
  retain_watch(${ARGN})
endfunction()

# Configures again when a file joins or leaves a folder. CONFIGURE_DEPENDS would do work at every
# build, and tools/run would never be silent.
function(retain_watch)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
endfunction()

# For a target of many folders, in which parsing the standard headers is a third of the work.
# clang-tidy gets only what is included, so a missing #include still shows.
function(retain_precompile target)
  if(PROJECT_IS_TOP_LEVEL AND (CMAKE_CXX_COMPILER_ID STREQUAL GNU OR EMSCRIPTEN)
      AND NOT RETAIN_COMPILE_BY STREQUAL "target")
    target_precompile_headers(${target} PRIVATE <algorithm> <cmath> <filesystem> <functional> <map>
      <memory> <optional> <span> <sstream> <string> <vector>)
  endif()
endfunction()

# For code that does little of the work.
function(retain_optimise_lightly target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1> $<$<CONFIG:Debug>:-O0>)
endfunction()

# Compiles each folder as one file, or with WHOLE or RETAIN_COMPILE_BY=target all of them, which from
# cold takes a fraction of the time. So two files must not give one name to different things.
# A whole library adds to a program even what it does not use: 66 kB on a Cortex-M7.
function(retain_compile_together target)
  if(RETAIN_COMPILE_BY STREQUAL "file")
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # g++ takes the included files for headers.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(home ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${home})
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH folder)
    if(RETAIN_COMPILE_BY STREQUAL "target" OR "WHOLE" IN_LIST ARGN)
      set(folder whole)
    endif()
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} DIRECTORY ${home} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
