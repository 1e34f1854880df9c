# retain._native. pip builds it, as pyproject.toml says, and adds the Python files in retain/.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

retain_sources(sources .)
nanobind_add_module(retain_python NB_DOMAIN retain NB_SUPPRESS_WARNINGS ${sources})
retain_configure(retain_python)
retain_compile_together(retain_python)
if(TARGET nanobind-static)  # It has another name for a free-threaded Python.
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
set_target_properties(retain_python PROPERTIES OUTPUT_NAME _native)
target_compile_definitions(retain_python PRIVATE RETAIN_VERSION="${PROJECT_VERSION}")
target_link_libraries(retain_python PRIVATE retain_check)
# PyTorch brings a CUDA runtime of its own, which must not be mixed with ours.
target_link_options(retain_python PRIVATE LINKER:--exclude-libs,ALL)

install(TARGETS retain_python DESTINATION retain COMPONENT python)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/models DESTINATION retain COMPONENT python)
