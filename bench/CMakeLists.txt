retain_sources(sources .)
add_executable(retain_bench ${sources})
retain_configure(retain_bench)
target_link_libraries(retain_bench PRIVATE retain_core retain_cuda benchmark::benchmark)

# For bench/peers, which compiles the rest of race/ itself, for the machine that it runs on.
add_library(retain_contender MODULE race/retain_contender.cpp)
retain_configure(retain_contender)
target_link_libraries(retain_contender PRIVATE retain_core)

if(TARGET retain_reference)
  add_executable(retain_soak long/soak.cpp)
  retain_configure(retain_soak)
  target_link_libraries(retain_soak PRIVATE retain_reference)
endif()
