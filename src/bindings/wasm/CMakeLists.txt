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

retain_compile_together(retain_core)
retain_compile_together(retain_wasm)

file(GLOB scripts *.js *.d.ts package.json)
install(FILES ${scripts}
  $<TARGET_FILE:retain_wasm> ${CMAKE_CURRENT_BINARY_DIR}/native.wasm ${PROJECT_SOURCE_DIR}/LICENSE
  DESTINATION retain COMPONENT wasm)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/models DESTINATION retain COMPONENT wasm)
