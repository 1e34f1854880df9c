#pragma once

#include <benchmark/benchmark.h>

#include <string>
#include <utility>
#include <vector>

#include "retain/retention.hpp"

namespace retain {

inline constexpr std::pair<const char*, Form> kNamedForms[] = {
    {"retention/chunkwise", Form::chunkwise},
    {"retention/parallel", Form::parallel},
    {"retention/recurrent", Form::recurrent}};

/// A window, once full, costs the same at every call.
inline constexpr Index kWindow = 1024;
inline constexpr const char* kAttentionName = "attention/window_1024";

template <class... Arguments>
benchmark::internal::Benchmark* add_benchmark(const std::string& name, Arguments... arguments);

#ifndef __clang_analyzer__  // It takes what the library keeps for a leak.
template <class... Arguments>
benchmark::internal::Benchmark* add_benchmark(const std::string& name, Arguments... arguments) {
  return benchmark::RegisterBenchmark(name.c_str(), arguments...)->Unit(benchmark::kMillisecond);
}
#endif

inline benchmark::internal::Benchmark* in_shapes(
    benchmark::internal::Benchmark* bench, const std::vector<std::vector<std::int64_t>>& shapes) {
  for (const auto& shape : shapes) bench->Args(shape);
  return bench->ArgNames({"streams", "heads", "tokens", "dk", "dv"});
}

void register_cpu_benchmarks();
/// Throws Error if there is no GPU.
void register_cuda_benchmarks();

}  // namespace retain
