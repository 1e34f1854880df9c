# As objects, which tests/cuda also links against the emulator.
retain_sources(sources .)
add_library(retain_cli OBJECT ${sources})
retain_configure(retain_cli)
retain_optimise_lightly(retain_cli)
retain_compile_together(retain_cli)
target_link_libraries(retain_cli PRIVATE
  retain_check retain_libedit CLI11::CLI11 nlohmann_json::nlohmann_json Threads::Threads)
target_compile_definitions(retain_cli PRIVATE RETAIN_VERSION="${PROJECT_VERSION}"
  RETAIN_HAS_LIBCURL=$<BOOL:${RETAIN_HAS_LIBCURL}> RETAIN_HAS_SERVER=$<BOOL:${RETAIN_BUILD_SERVER}>)
if(RETAIN_HAS_LIBCURL)
  target_link_libraries(retain_cli PRIVATE retain_hub)
endif()
target_include_directories(retain_cli PRIVATE ${PROJECT_SOURCE_DIR}/tools)
if(RETAIN_BUILD_SERVER)
  target_link_libraries(retain_cli PRIVATE retain_serve)
endif()

add_executable(retain)
set_target_properties(retain PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(retain PRIVATE retain_cli)

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_DATADIR
  BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR} OUTPUT_VARIABLE data_from_program)
# A file with definitions of its own is compiled alone, so this one does without CLI11.
set_property(SOURCE bundled_model.cpp PROPERTY COMPILE_DEFINITIONS
  RETAIN_INSTALLED_MODELS="${data_from_program}/retain/models"
  RETAIN_SOURCE_MODELS="${PROJECT_SOURCE_DIR}/models")

if(RETAIN_INSTALL)
  install(TARGETS retain)
endif()
