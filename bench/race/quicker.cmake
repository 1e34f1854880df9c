# Included in llama.cpp's build by install-llama. The server's plumbing takes longer to compile than
# all the rest, so only the part of it that each token passes through is optimised.
function(optimise_plumbing_less)
  foreach(target mtmd llama-common server-context llama-server-impl cpp-httplib)
    target_compile_options(${target} PRIVATE -O0)
  endforeach()
  target_compile_options(cpp-httplib PRIVATE -O1)
  set_source_files_properties(common/sampling.cpp TARGET_DIRECTORY llama-common
    PROPERTIES COMPILE_OPTIONS -O3)
  set_source_files_properties(common/common.cpp common/json.cpp tools/server/server-context.cpp
    tools/server/server-queue.cpp TARGET_DIRECTORY llama-common server-context
    PROPERTIES COMPILE_OPTIONS -O1)
  file(GLOB parsers common/parsers/*.cpp)
  set_source_files_properties(${parsers} TARGET_DIRECTORY llama-common PROPERTIES UNITY_GROUP parsers)
  set_target_properties(llama-common PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()
cmake_language(DEFER CALL optimise_plumbing_less)
