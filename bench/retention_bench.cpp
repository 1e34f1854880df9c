// Each form of retention on one thread, through the public API.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "backends.hpp"
#include "retain/retention.hpp"

namespace retain {
namespace {

/// Tokens in a chunk. An iteration covers whole ones, so that it pays for its share of the folds.
constexpr Index kChunk = 16;

std::vector<float> normal(Index count, unsigned seed) {
  std::mt19937 engine(seed);
  std::normal_distribution<float> distribution;
  std::vector<float> values(count);
  std::ranges::generate(values, [&] { return distribution(engine); });
  return values;
}

void retention(benchmark::State& bench, Form form) {
  const Index streams = bench.range(0);
  const Extents keys = {
      .heads = bench.range(1), .tokens = bench.range(2), .channels = bench.range(3)};
  const Extents values = {keys.heads, keys.tokens, bench.range(4)};
  const Index key_floats = keys.heads * keys.tokens * keys.channels;
  const Index value_floats = values.heads * values.tokens * values.channels;

  const Retention op(Spec::xpos_retention({keys.heads, keys.channels, values.channels}));
  const std::vector<float> q = normal(streams * key_floats, 1);
  const std::vector<float> k = normal(streams * key_floats, 2);
  const std::vector<float> v = normal(streams * value_floats, 3);
  std::vector<float> out(v.size());
  std::vector<State> states(streams, State(op));
  std::vector<BatchItem> batch(streams);
  for (Index s = 0; s < streams; ++s) {
    batch[s] = {&states[s],
                {&q[s * key_floats], keys},
                {&k[s * key_floats], keys},
                {&v[s * value_floats], values},
                {&out[s * value_floats], values}};
  }
  Context context;
  op.reserve(context);

  const Index calls = kChunk / std::gcd(keys.tokens, kChunk);
  for ([[maybe_unused]] auto iteration : bench) {
    for (Index call = 0; call < calls; ++call) op.run(context, batch, form);
  }
  bench.counters["tokens/s"] = {static_cast<double>(calls * streams * keys.tokens),
                                benchmark::Counter::kIsIterationInvariantRate};
  bench.SetLabel(std::string(context.code_path()));
}

void shapes(benchmark::internal::Benchmark* bench) {
  bench->ArgNames({"streams", "heads", "tokens", "dk", "dv"})->Unit(benchmark::kMillisecond);
  bench->Args({1, 16, 4096, 64, 64})->Args({1, 16, 4096, 128, 128})->Args({1, 8, 2048, 256, 512});
  bench->Args({1, 16, 1, 128, 128})->Args({256, 16, 1, 128, 128});
}

}  // namespace

void register_cpu_benchmarks() {
  for (const auto& [name, form] : kNamedForms) add_benchmark(name, retention, form)->Apply(shapes);
}

}  // namespace retain
