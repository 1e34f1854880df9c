// The operators on one thread, through the public API.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "backends.hpp"
#include "retain/attention.hpp"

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

/// Random inputs of the benchmark's shape.
struct Arrays {
  explicit Arrays(const benchmark::State& bench)
      : streams(bench.range(0)),
        keys{.heads = bench.range(1), .tokens = bench.range(2), .channels = bench.range(3)},
        values{keys.heads, keys.tokens, bench.range(4)},
        q(normal(streams * size(keys), 1)),
        k(normal(streams * size(keys), 2)),
        v(normal(streams * size(values), 3)),
        out(v.size()) {}

  static Index size(Extents extents) { return extents.heads * extents.tokens * extents.channels; }
  Shape shape() const { return {keys.heads, keys.channels, values.channels}; }

  template <class Item, class Memory>
  std::vector<Item> batch(std::vector<Memory>& memories) {
    std::vector<Item> items(streams);
    for (Index s = 0; s < streams; ++s) {
      items[s] = {&memories[s],
                  {&q[s * size(keys)], keys},
                  {&k[s * size(keys)], keys},
                  {&v[s * size(values)], values},
                  {&out[s * size(values)], values}};
    }
    return items;
  }

  Index streams;
  Extents keys, values;
  std::vector<float> q, k, v, out;
};

template <class Call>
void measure(benchmark::State& bench, const Arrays& arrays, const Call& call) {
  Context context;
  call(context);
  const Index calls = kChunk / std::gcd(arrays.keys.tokens, kChunk);
  for ([[maybe_unused]] auto iteration : bench) {
    for (Index i = 0; i < calls; ++i) call(context);
  }
  bench.counters["tokens/s"] = {static_cast<double>(calls * arrays.streams * arrays.keys.tokens),
                                benchmark::Counter::kIsIterationInvariantRate};
  bench.SetLabel(std::string(context.code_path()));
}

void retention(benchmark::State& bench, Form form) {
  Arrays arrays(bench);
  const Retention op(Spec::xpos_retention(arrays.shape()));
  std::vector<State> states(arrays.streams, State(op));
  const auto batch = arrays.batch<RetentionItem>(states);
  measure(bench, arrays, [&](Context& context) { op.run(context, batch, form); });
}

void attention(benchmark::State& bench) {
  Arrays arrays(bench);
  const Attention op(Spec::xpos(arrays.shape()), {Mask::window, kWindow});
  std::vector<Cache> caches(arrays.streams, Cache(op));
  const auto batch = arrays.batch<AttentionItem>(caches);
  Context filler;
  while (caches[0].position() < kWindow) op.run(filler, batch);
  measure(bench, arrays, [&](Context& context) { op.run(context, batch); });
}

}  // namespace

void register_cpu_benchmarks() {
  for (const auto& [name, form] : kNamedForms) {
    in_shapes(add_benchmark(name, retention, form), {{1, 16, 4096, 64, 64},
                                                     {1, 16, 4096, 128, 128},
                                                     {1, 8, 2048, 256, 512},
                                                     {1, 16, 1, 128, 128},
                                                     {256, 16, 1, 128, 128}});
  }
  in_shapes(add_benchmark(kAttentionName, attention),
            {{1, 16, 4096, 128, 128}, {1, 16, 1, 128, 128}});
}

}  // namespace retain
