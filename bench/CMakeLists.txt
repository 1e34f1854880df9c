# As objects, which tests/cuda links again for tools/gpu-check.
retain_sources(sources .)
add_library(retain_benchmarks OBJECT ${sources})
retain_configure(retain_benchmarks)
target_link_libraries(retain_benchmarks PRIVATE retain_core retain_cuda benchmark::benchmark)
add_executable(retain_bench)
target_link_libraries(retain_bench PRIVATE retain_benchmarks)

# For bench/peers, which compiles the rest of race/ itself, for the machine that it runs on.
add_library(retain_contender MODULE race/retain_contender.cpp)
retain_configure(retain_contender)
target_link_libraries(retain_contender PRIVATE retain_core)
if(TARGET retain_model)
  add_executable(retain_racer race/retain_racer.cpp)
  retain_configure(retain_racer)
  target_link_libraries(retain_racer PRIVATE retain_model)
endif()

if(TARGET retain_reference)
  add_executable(retain_soak long/soak.cpp)
  retain_configure(retain_soak)
  target_link_libraries(retain_soak PRIVATE retain_reference)
endif()
