// The operators on the GPU, through the public API. Times are the host's, up to the end of the
// work. Bytes are the least that a call must move: its arrays and caches once, and states twice.
#include <algorithm>
#include <random>
#include <vector>

#include "backends.hpp"
#include "core/memory.hpp"
#include "cuda/runtime.hpp"

namespace retain {
namespace {

using cuda::detail::DeviceMemory;

/// Calls between two waits, so that the GPU is never idle for the host.
constexpr Index kQueued = 16;

/// One stretch of normal numbers over and over. Zeros would draw less power, and so run faster.
template <class T>
DeviceMemory random_array(Index count) {
  std::mt19937 engine(count);
  std::normal_distribution<float> distribution;
  std::vector<T> stretch(std::min<Index>(count, 1'000'003));
  for (T& x : stretch) x = T(distribution(engine));
  DeviceMemory memory = cuda::detail::allocate(count * sizeof(T));
  cuda::detail::upload(nullptr, memory.get(), stretch.data(), stretch.size() * sizeof(T));
  for (Index done = std::ssize(stretch); done < count; done *= 2) {
    cuda::detail::copy(nullptr, memory.get() + done * sizeof(T), memory.get(),
                       std::min(done, count - done) * sizeof(T));
  }
  return memory;
}

struct Arrays {
  Arrays(const benchmark::State& bench, DType dtype)
      : shape{bench.range(1), bench.range(3), bench.range(4)} {
    batch.streams = bench.range(0);
    const auto add = [&](Index channels, Index& stride) {
      const Extents extents = {shape.heads, bench.range(2), channels};
      stride = extents.heads * extents.tokens * channels;
      const Index count = batch.streams * stride;
      memory.push_back(dtype == DType::f32 ? random_array<float>(count)
                                           : random_array<BFloat16>(count));
      bytes += count * detail::size_of(dtype);
      return MutableView(memory.back().get(), dtype, extents, Strides::heads_first(extents));
    };
    batch.q = add(shape.key_dim, batch.strides.q);
    batch.k = add(shape.key_dim, batch.strides.k);
    batch.v = add(shape.value_dim, batch.strides.v);
    batch.out = add(shape.value_dim, batch.strides.out);
  }

  Shape shape;
  std::vector<DeviceMemory> memory;
  cuda::Batch batch;
  Index bytes = 0;
};

template <class Call>
void measure(benchmark::State& bench, cuda::Context& context, Index bytes, Index tokens,
             const Call& call) {
  call();
  context.synchronize();
  while (bench.KeepRunningBatch(kQueued)) {
    for (Index i = 0; i < kQueued; ++i) call();
    context.synchronize();
  }
  constexpr auto kRate = benchmark::Counter::kIsIterationInvariantRate;
  bench.counters["bytes/s"] = {static_cast<double>(bytes), kRate};
  bench.counters["tokens/s"] = {static_cast<double>(tokens), kRate};
}

void copy(benchmark::State& bench) {
  constexpr Index kFloats = Index{1} << 27;  // Far more than any cache.
  cuda::Context context;
  const DeviceMemory from = random_array<float>(kFloats);
  const DeviceMemory to = cuda::detail::allocate(kFloats * 4);
  measure(bench, context, 2 * kFloats * 4, 0,
          [&] { cuda::detail::copy(nullptr, to.get(), from.get(), kFloats * 4); });
}

void retention(benchmark::State& bench, Form form, DType dtype) {
  cuda::Context context;
  const Arrays arrays(bench, dtype);
  const cuda::Retention op(context, Retention(Spec::xpos_retention(arrays.shape)));
  cuda::State state(context, op, {.slots = arrays.batch.streams});
  measure(bench, context, arrays.bytes + 2 * state.bytes(), bench.range(0) * bench.range(2),
          [&] { op.run(context, state, arrays.batch, form); });
}

void attention(benchmark::State& bench, DType dtype) {
  cuda::Context context;
  const Arrays arrays(bench, dtype);
  const cuda::Attention op(context, Attention(Spec::xpos(arrays.shape), {Mask::window, kWindow}));
  cuda::Cache cache(context, op, {.slots = arrays.batch.streams, .dtype = dtype});
  for (Index fed = 0; fed < kWindow; fed += bench.range(2)) op.run(context, cache, arrays.batch);
  measure(bench, context, arrays.bytes + cache.bytes(), bench.range(0) * bench.range(2),
          [&] { op.run(context, cache, arrays.batch); });
}

}  // namespace

void register_cuda_benchmarks() {
  benchmark::AddCustomContext("device", cuda::Context().device_name());
  add_benchmark("copy", copy)->UseRealTime();
  for (const auto& [type, dtype] : {std::pair("/bf16", DType::bf16), {"/f32", DType::f32}}) {
    for (const auto& [name, form] : kNamedForms) {
      auto* bench = add_benchmark(std::string(name) + type, retention, form, dtype)->UseRealTime();
      if (form == Form::chunkwise) {
        in_shapes(bench, {{8, 16, 8192, 128, 128},
                          {8, 32, 8192, 64, 64},
                          {4, 8, 8192, 256, 512},
                          {1, 8, 131072, 128, 128}});
      } else if (form == Form::recurrent) {
        in_shapes(bench, {{256, 16, 1, 128, 128},
                          {256, 32, 1, 64, 64},
                          {64, 8, 1, 256, 512},
                          {1, 16, 1, 128, 128}});
      } else {
        in_shapes(bench, {{1, 16, 4096, 128, 128}});
      }
    }
    in_shapes(add_benchmark(std::string(kAttentionName) + type, attention, dtype)->UseRealTime(),
              {{1, 16, 4096, 128, 128}, {64, 16, 1, 128, 128}, {1, 16, 1, 128, 128}});
  }
}

}  // namespace retain
