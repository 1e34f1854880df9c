# load_httplib.cpp says why this is a module, which the program carries inside it.
add_library(retain_httplib_module MODULE httplib/module.cpp)
retain_configure(retain_httplib_module)
retain_optimise_lightly(retain_httplib_module)
target_include_directories(retain_httplib_module PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(retain_httplib_module PRIVATE retain_httplib Threads::Threads)
target_link_options(retain_httplib_module PRIVATE LINKER:--gc-sections $<$<CONFIG:Release>:-s>)
set(module ${CMAKE_CURRENT_BINARY_DIR}/httplib.so)
set_target_properties(retain_httplib_module PROPERTIES
  PREFIX "" OUTPUT_NAME httplib LIBRARY_OUTPUT_DIRECTORY $<1:${CMAKE_CURRENT_BINARY_DIR}>)

retain_sources(sources .)
add_library(retain_serve STATIC ${sources})
retain_configure(retain_serve)
retain_optimise_lightly(retain_serve)
retain_compile_together(retain_serve)
target_include_directories(retain_serve PUBLIC ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(retain_serve PRIVATE retain_model Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(retain_serve retain_httplib_module)

set(page ${CMAKE_CURRENT_SOURCE_DIR}/page)
set_source_files_properties(embedded.cpp PROPERTIES
  COMPILE_DEFINITIONS "RETAIN_PAGE=\"${page}\";RETAIN_HTTPLIB_MODULE=\"${module}\""
  OBJECT_DEPENDS "${page}/index.html;${page}/style.css;${page}/chat.js;${module}")
