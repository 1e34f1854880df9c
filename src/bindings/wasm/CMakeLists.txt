# native.js and native.wasm, which retain.js wraps. tools/web builds and installs them.
if(NOT RETAIN_BUILD_MODEL OR NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

retain_sources(sources .)
add_executable(retain_wasm ${sources})
retain_configure(retain_wasm)
set_target_properties(retain_wasm PROPERTIES OUTPUT_NAME native)
target_link_libraries(retain_wasm PRIVATE retain_model)
target_link_options(retain_wasm PRIVATE --no-entry -sEXPORT_ES6 -sENVIRONMENT=web,worker,node
  -sWASM_BIGINT -sDYNAMIC_EXECUTION=0 -sSTACK_SIZE=1MB -sINITIAL_MEMORY=8MB -sALLOW_MEMORY_GROWTH
  -sEXPORTED_FUNCTIONS=_malloc,_free -sEXPORTED_RUNTIME_METHODS=FS,HEAPU8)

# Each folder is compiled as one file, which takes a fraction of the time. So within a folder, two
# files must not give one name to different things.
foreach(target retain_core retain_model retain_wasm)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(home ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} DIRECTORY ${home} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endforeach()

file(GLOB scripts *.js *.d.ts package.json)
install(FILES ${scripts}
  $<TARGET_FILE:retain_wasm> ${CMAKE_CURRENT_BINARY_DIR}/native.wasm ${PROJECT_SOURCE_DIR}/LICENSE
  DESTINATION retain COMPONENT wasm)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/models DESTINATION retain COMPONENT wasm)
