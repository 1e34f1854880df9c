add_executable(retain_bench retention_bench.cpp)
retain_configure(retain_bench)
target_link_libraries(retain_bench PRIVATE retain::core benchmark::benchmark_main)
