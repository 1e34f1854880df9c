if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  find_program(RETAIN_CCACHE ccache)
  if(RETAIN_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    # With a base directory, checkouts in different places share their results.
    set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${RETAIN_CCACHE})
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

# The settings of every target that this project compiles.
function(retain_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${target}
    PUBLIC ${PROJECT_SOURCE_DIR}/include
    PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/kernels)
  # A parent project's -ffast-math would undo the numerical rules.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -fno-fast-math)
  if(RETAIN_WARNINGS_ARE_ERRORS)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  if(RETAIN_SANITIZERS)
    target_compile_options(${target} PRIVATE
      -fsanitize=${RETAIN_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_link_options(${target} PUBLIC -fsanitize=${RETAIN_SANITIZERS})
  endif()
endfunction()

# Sets `variable` to the .cpp files of the given folders.
function(retain_sources variable)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()
