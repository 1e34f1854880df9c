retain_sources(sources .)
add_executable(retain_bench ${sources})
retain_configure(retain_bench)
target_link_libraries(retain_bench PRIVATE retain::core retain::cuda benchmark::benchmark)
