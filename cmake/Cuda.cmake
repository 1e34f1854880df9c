# retain::cuda. Without the CUDA Toolkit it is still built, and its Context throws.
option(RETAIN_CUDA "Build the CUDA kernels, if the CUDA Toolkit is found" ON)
set(RETAIN_CUDA_CODE "sm_80,sm_90" CACHE STRING
  "The GPUs to compile machine code for. The driver compiles the PTX for any later one.")

# Sets RETAIN_HAS_CUDA. An nvcc that is too old, or that refuses this compiler, counts as none.
function(retain_probe_nvcc)
  if(NOT RETAIN_NVCC_WORKS STREQUAL "${RETAIN_NVCC}")
    file(WRITE ${PROJECT_BINARY_DIR}/cuda/probe.cu "")
    execute_process(COMMAND ${RETAIN_NVCC} -E probe.cu WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/cuda
      RESULT_VARIABLE status OUTPUT_QUIET ERROR_VARIABLE errors)
    if(NOT status EQUAL 0)
      message(WARNING "Building without CUDA, since nvcc fails:\n${errors}")
      return()
    endif()
    set(RETAIN_NVCC_WORKS "${RETAIN_NVCC}" CACHE INTERNAL "")
  endif()
  set(RETAIN_HAS_CUDA ON PARENT_SCOPE)
endfunction()

set(RETAIN_HAS_CUDA OFF)
if(RETAIN_CUDA AND NOT CMAKE_CROSSCOMPILING)
  # CMake 3.25.1 fails on a toolkit without nvToolsExt, such as 13, if the project requires 3.25.
  set(required_cmake ${CMAKE_MINIMUM_REQUIRED_VERSION})
  set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
  find_package(CUDAToolkit 12 QUIET)
  set(CMAKE_MINIMUM_REQUIRED_VERSION ${required_cmake})
  if(CUDAToolkit_FOUND AND TARGET CUDA::cudart_static)
    set(RETAIN_NVCC ${CUDAToolkit_NVCC_EXECUTABLE} -ccbin ${CMAKE_CXX_COMPILER})
    retain_probe_nvcc()
  endif()
endif()

# Compiles .cu files, and sets `variable` to the objects. CMake's CUDA language would have to be
# enabled by a parent project too.
#
# All machine code comes from one PTX, which stays uncompressed in the object for the emulator.
# ptxas may not fuse a product and a sum that the PTX keeps apart, or a GPU would round otherwise
# than the emulator. FOR_PACK is for tools/gpu-check: more GPUs, source lines, and compressed.
function(retain_compile_cuda variable)
  cmake_parse_arguments(PARSE_ARGV 1 arg FOR_PACK "" "")
  set(code ${RETAIN_CUDA_CODE})
  set(flags --no-compress)
  set(suffix .o)
  if(arg_FOR_PACK)
    set(code ${RETAIN_CUDA_PACK_CODE})
    set(flags -lineinfo -Xfatbin=-compress-all)
    set(suffix .pack.o)
  endif()
  list(APPEND flags -std=c++17 -O3 -ftz=true -Xptxas=--fmad=false -Xcompiler=-fPIC,-Wall,-Wextra
    "-gencode=arch=compute_80,code=[${code},compute_80]"
    -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/kernels)
  if(RETAIN_WARNINGS_ARE_ERRORS)
    list(APPEND flags -Werror=all-warnings)
  endif()
  foreach(source IN LISTS arg_UNPARSED_ARGUMENTS)
    cmake_path(GET source STEM name)
    set(object ${PROJECT_BINARY_DIR}/cuda/${name}${suffix})
    add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${RETAIN_NVCC} ${flags} -MD -MF ${object}.d
        -c ${source} -o ${object}
      COMMENT "Building CUDA object ${name}${suffix}" VERBATIM)
    list(APPEND compiled ${object})
  endforeach()
  set(${variable} ${compiled} PARENT_SCOPE)
endfunction()

add_library(retain_cuda STATIC)
retain_configure(retain_cuda)
target_link_libraries(retain_cuda PUBLIC retain_core)

if(RETAIN_HAS_CUDA)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/cuda)
  set(code sm_80,sm_86,sm_89,sm_90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    string(APPEND code ,sm_100,sm_120)
  endif()
  set(RETAIN_CUDA_PACK_CODE ${code} CACHE STRING "The GPUs that tools/gpu-check compiles for")
  file(GLOB RETAIN_CUDA_KERNELS kernels/cuda/*/*.cu)
  file(GLOB folders kernels/cuda/*)
  list(FILTER folders INCLUDE REGEX "/[a-z_]+$")
  retain_watch(kernels/cuda ${folders})
  retain_compile_cuda(objects ${RETAIN_CUDA_KERNELS})
  # These folders serve whole models, and name kernels.
  file(GLOB folders src/backend/cuda/*)
  list(FILTER folders INCLUDE REGEX "/[a-z_]+$")
  list(FILTER folders EXCLUDE REGEX "/runtime$")
  retain_sources(RETAIN_CUDA_MODEL_SOURCES ${folders})
  target_sources(retain_cuda PRIVATE ${RETAIN_CUDA_MODEL_SOURCES})
  target_sources(retain_cuda PRIVATE
    src/backend/cuda/runtime/graphs.cpp src/backend/cuda/runtime/present.cpp ${objects})
  # Static, so that a program starts on a machine that has nothing of CUDA's.
  target_link_libraries(retain_cuda PRIVATE CUDA::cudart_static)
else()
  target_sources(retain_cuda PRIVATE src/backend/cuda/runtime/absent.cpp)
endif()
retain_sources(sources src/backend/cuda)
target_sources(retain_cuda PRIVATE ${sources})
retain_compile_together(retain_cuda)

# Model::with_backend is here, so that retain::model needs nothing of CUDA's.
if(RETAIN_BUILD_MODEL)
  retain_sources(sources src/model/cuda src/bindings/c/cuda)
  if(NOT RETAIN_HAS_CUDA)
    list(FILTER sources EXCLUDE REGEX "cuda_placement.cpp$")
  endif()
  target_sources(retain_cuda PRIVATE ${sources})
  set_property(SOURCE src/model/cuda/with_backend.cpp
    PROPERTY COMPILE_DEFINITIONS RETAIN_HAS_CUDA=$<BOOL:${RETAIN_HAS_CUDA}>)
  target_link_libraries(retain_cuda INTERFACE $<BUILD_INTERFACE:retain_model>)
endif()
