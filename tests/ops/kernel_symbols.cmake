# Fails if a kernel object defines code outside the namespace of its own instruction set. The linker
# could give that copy to a processor that cannot run it.
if(NOT OBJECTS)
  message(FATAL_ERROR "no kernel objects were named")
endif()
foreach(object IN LISTS OBJECTS)
  string(REGEX MATCH "retain_kernels_([a-z0-9_]+)" _ "${object}")
  set(isa ${CMAKE_MATCH_1})
  execute_process(COMMAND ${NM} --defined-only --extern-only "${object}"
    OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " [TW] [^\n]+" functions "${listing}")
  list(FILTER functions EXCLUDE REGEX "6retain3cpu[0-9]+${isa}")
  if(functions)
    message(FATAL_ERROR "${object} defines ${functions}")
  endif()
endforeach()
