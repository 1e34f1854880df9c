# retain::model of the small build, which loads converted models, runs streams and saves them. It is
# a choice among the usual files. Those of the folders named `small` take the place of the few that
# lead to text, checkpoints and archives.

retain_sources(sources src/base/files src/formats/checkpoint src/formats/state src/import/small
  src/model src/model/mixers src/runtime src/runtime/small)
list(FILTER sources EXCLUDE REGEX "/runtime/tokenizer_fingerprint.cpp$|/zero_runs.cpp$")
if(RETAIN_BARE_METAL)
  list(FILTER sources EXCLUDE REGEX "/(file|machine_memory|mapping_guard|model_path|output_file).cpp$")
  list(APPEND sources src/base/files/absent/absent.cpp)
endif()

# Adds the named files of a folder.
macro(retain_pick folder)
  foreach(name ${ARGN})
    list(APPEND sources src/${folder}/${name}.cpp)
  endforeach()
endmacro()
retain_pick(formats bytes file_kind json json_tree lookalike safetensors strided tensor)
retain_pick(import checkpoint converted settings translation)
retain_pick(import/dialects own own_writer)
retain_pick(generate sampler saved_extras softmax)
retain_pick(bindings/c/model models samplers saving streams)

add_library(retain_model STATIC ${sources})
retain_configure(retain_model)
retain_precompile(retain_model)
retain_compile_together(retain_model)
target_compile_definitions(retain_model PRIVATE RETAIN_SMALL)
target_link_libraries(retain_model PUBLIC retain_core)
retain_link_dependencies(retain_model Eigen3::Eigen nlohmann_json::nlohmann_json retain_xxhash)

retain_compile_together(retain_core)
foreach(target retain_core retain_model)
  target_compile_options(${target} PRIVATE -fno-rtti -fno-asynchronous-unwind-tables
    $<$<NOT:$<CONFIG:Debug>>:$<IF:$<CXX_COMPILER_ID:GNU>,-Oz,-Os>>)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
    # There it shortens both the code and the tables for unwinding.
    target_compile_options(${target} PRIVATE -fno-omit-frame-pointer)
  else()
    target_compile_options(${target} PRIVATE -fomit-frame-pointer)
  endif()
endforeach()
target_link_options(retain_core INTERFACE LINKER:--gc-sections)
