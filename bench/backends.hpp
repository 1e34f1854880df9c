#pragma once

#include <benchmark/benchmark.h>

#include <string>
#include <utility>

#include "retain/retention.hpp"

namespace retain {

inline constexpr std::pair<const char*, Form> kNamedForms[] = {
    {"retention/chunkwise", Form::chunkwise},
    {"retention/parallel", Form::parallel},
    {"retention/recurrent", Form::recurrent}};

template <class... Arguments>
benchmark::internal::Benchmark* add_benchmark(const std::string& name, Arguments... arguments) {
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library keeps it
  return benchmark::RegisterBenchmark(name.c_str(), arguments...);
}

void register_cpu_benchmarks();
/// Throws Error if there is no GPU.
void register_cuda_benchmarks();

}  // namespace retain
