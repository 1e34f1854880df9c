// Takes --backend cpu|cuda, and Google Benchmark's own flags.
#include <cstdio>
#include <exception>
#include <string>

#include "backends.hpp"

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  std::string rest;
  for (int i = 1; i < argc; ++i) rest.append(i > 1 ? "=" : "").append(argv[i]);
  try {
    if (rest == "--backend=cuda") {
      retain::register_cuda_benchmarks();
    } else if (rest == "--backend=cpu" || rest.empty()) {
      retain::register_cpu_benchmarks();
    } else {
      throw retain::Error("expected --backend cpu or --backend cuda, and the flags in --help");
    }
    benchmark::RunSpecifiedBenchmarks();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "retain_bench: %s\n", error.what());
    return 2;
  }
}
