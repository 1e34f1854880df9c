# Defines retain::core and the like, and lists the parts that there are in RETAIN_PARTS.
#
# The tests reach past the public API, so the parts are always static libraries.
# With BUILD_SHARED_LIBS they are also joined into one libretain.so, for which every name then
# stands. A shared library for each part would have to export what the parts use of each other.

set(RETAIN_PARTS "")
foreach(part core cuda model check hub)
  if(TARGET retain_${part})
    list(APPEND RETAIN_PARTS ${part})
  endif()
endforeach()
list(TRANSFORM RETAIN_PARTS PREPEND retain_ OUTPUT_VARIABLE RETAIN_LIBRARIES)

# For a program that is linked by the C compiler.
set(RETAIN_CXX_RUNTIME ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER RETAIN_CXX_RUNTIME INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|c\\+\\+abi|m)$")
if(RETAIN_BARE_METAL)  # There CMake links nothing to find them out.
  set(RETAIN_CXX_RUNTIME stdc++ m)
endif()
foreach(library IN LISTS RETAIN_CXX_RUNTIME)
  target_link_libraries(retain_core INTERFACE $<$<LINK_LANGUAGE:C>:${library}>)
endforeach()

if(BUILD_SHARED_LIBS)
  set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
  add_library(retain_shared SHARED ${exports})
  retain_configure(retain_shared)
  target_link_libraries(retain_shared PRIVATE ${RETAIN_LIBRARIES})
  # CMake's WHOLE_ARCHIVE would name twice a library that another also links.
  set(archives ${RETAIN_LIBRARIES})
  list(TRANSFORM archives REPLACE ".+" "$<TARGET_FILE:\\0>")
  target_link_options(retain_shared PRIVATE
    LINKER:--whole-archive ${archives} LINKER:--no-whole-archive
    LINKER:--version-script=${exports} LINKER:--gc-sections)
  # Or a real-time caller's first step would run the dynamic linker.
  target_link_options(retain_shared PRIVATE LINKER:-z,now)
  set_target_properties(retain_shared PROPERTIES
    OUTPUT_NAME retain VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
    LINKER_LANGUAGE CXX LINK_DEPENDS ${exports})
endif()

foreach(part IN LISTS RETAIN_PARTS)
  if(BUILD_SHARED_LIBS)
    add_library(retain::${part} ALIAS retain_shared)
  else()
    add_library(retain::${part} ALIAS retain_${part})
  endif()
endforeach()

# A parent project builds only what it links.
if(NOT PROJECT_IS_TOP_LEVEL AND NOT RETAIN_INSTALL)
  set_property(DIRECTORY PROPERTY EXCLUDE_FROM_ALL ON)
endif()
set(retain_MODELS_DIR ${PROJECT_SOURCE_DIR}/models CACHE INTERNAL "As the installed package has it")
