// The operators on the GPU, through the public API. Times are the host's, up to the end of the
// work. Bytes are the least that a call must move: its arrays, caches and states once,
// and a state again whenever it folds.
//
// Under the emulator, which only rehearses this file, all sizes shrink and all times are NaN.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <tuple>
#include <vector>

#include "backend/cuda/runtime.hpp"
#include "backends.hpp"
#include "base/memory.hpp"

namespace retain {
namespace {

using cuda::detail::DeviceMemory;

/// Calls between two waits, so that the GPU is never idle for the host. Decoding folds once in
/// them.
constexpr Index kQueued = gpu::kGridChunk;

Index or_emulated(Index size, Index small) {
  return cuda::is_emulated() ? std::min(size, small) : size;
}

/// One stretch of normal numbers over and over. Zeros would draw less power, and so run faster.
template <class T>
DeviceMemory random_array(Index count, float mean = 0, float deviation = 1) {
  std::mt19937 engine(count);
  std::normal_distribution<float> distribution;
  std::vector<T> stretch(std::min(count, or_emulated(1'000'003, 5)));
  for (T& x : stretch) x = T(mean + deviation * distribution(engine));
  DeviceMemory memory = cuda::detail::allocate(count * sizeof(T));
  cuda::detail::upload(nullptr, memory.get(), stretch.data(), stretch.size() * sizeof(T));
  for (Index done = std::ssize(stretch); done < count; done *= 2) {
    cuda::detail::copy(nullptr, memory.get() + done * sizeof(T), memory.get(),
                       std::min(done, count - done) * sizeof(T));
  }
  return memory;
}

struct DeviceArrays {
  DeviceArrays(const benchmark::State& bench, DType dtype, Gate gate = Gate::none,
               bool delta_rule = false)
      : shape{or_emulated(bench.range(1), 1), or_emulated(bench.range(3), 8),
              or_emulated(bench.range(4), 8)} {
    batch.streams = or_emulated(bench.range(0), 2);
    const auto add = [&](Index channels, Index& stride, float mean = 0, float deviation = 1) {
      const Extents extents = {shape.heads, or_emulated(bench.range(2), 3), channels};
      stride = extents.heads * extents.tokens * channels;
      const Index count = batch.streams * stride;
      memory.push_back(dtype == DType::f32 ? random_array<float>(count, mean, deviation)
                                           : random_array<BFloat16>(count, mean, deviation));
      bytes += count * detail::size_of(dtype);
      return MutableView(memory.back().get(), dtype, extents, Strides::heads_first(extents));
    };
    batch.q = add(shape.key_dim, batch.strides.q);
    // The delta rule is stable for keys of about unit length.
    const float key_size = delta_rule ? 1 / std::sqrt(static_cast<float>(shape.key_dim)) : 1;
    batch.k = add(shape.key_dim, batch.strides.k, 0, key_size);
    batch.v = add(shape.value_dim, batch.strides.v);
    batch.out = add(shape.value_dim, batch.strides.out);
    if (gate != Gate::none) {
      batch.gates.g = add(gate == Gate::head ? 1 : shape.key_dim, batch.strides.g, -0.01F, 0.001F);
    }
    if (delta_rule) batch.gates.beta = add(1, batch.strides.beta, 0.5F, 0.05F);
  }

  Index tokens() const { return batch.streams * batch.q.extents.tokens; }

  Shape shape;
  std::vector<DeviceMemory> memory;
  cuda::Batch batch;
  std::size_t bytes = 0;
};

/// For one call.
struct Work {
  std::size_t bytes;
  Index tokens = 0;
  std::size_t held = 0;  ///< The bytes of the states or caches that it reads.
};

template <class Call>
void measure(benchmark::State& bench, cuda::Context& context, const Work& work, const Call& call) {
  using Clock = std::chrono::steady_clock;
  call();
  context.synchronize();
  const Index queued = or_emulated(kQueued, 1);
  while (bench.KeepRunningBatch(queued)) {
    bench.PauseTiming();  // The host's CPU time is only that of waiting.
    const Clock::time_point start = Clock::now();
    for (Index i = 0; i < queued; ++i) call();
    context.synchronize();
    const std::chrono::duration<double> taken = Clock::now() - start;
    bench.SetIterationTime(cuda::is_emulated() ? NAN : taken.count());
    bench.ResumeTiming();
  }
  constexpr auto kRate = benchmark::Counter::kIsIterationInvariantRate;
  bench.counters["bytes/s"] = {static_cast<double>(work.bytes), kRate};
  bench.counters["held/s"] = {static_cast<double>(work.held), kRate};
  bench.counters["tokens/s"] = {static_cast<double>(work.tokens), kRate};
}

void copy(benchmark::State& bench) {
  const Index floats = or_emulated(Index{1} << 27, 64);  // Far more than any cache.
  cuda::Context context;
  const DeviceMemory from = random_array<float>(floats);
  const DeviceMemory to = cuda::detail::allocate(floats * 4);
  measure(bench, context, {sizeof(float) * 2 * floats},
          [&] { cuda::detail::copy(nullptr, to.get(), from.get(), floats * 4); });
}

void device_retention(benchmark::State& bench, Form form, DType dtype, Gate gate, bool delta_rule) {
  cuda::Context context;
  const DeviceArrays arrays(bench, dtype, gate, delta_rule);
  const cuda::Retention op(
      context, Retention(gate == Gate::none ? Spec::xpos_retention(arrays.shape)
                                            : Spec::gated(arrays.shape, gate, delta_rule)));
  cuda::State state(context, op, {.slots = arrays.batch.streams});
  // Decoding finds half a chunk pending on average, and folds once a chunk.
  const bool only_reads = form == Form::chunkwise && arrays.batch.q.extents.tokens == 1;
  const Shape& shape = arrays.shape;
  const std::size_t bytes = arrays.batch.streams * shape.heads * sizeof(float);
  const std::size_t matrices = bytes * shape.key_dim * shape.value_dim;
  const std::size_t token = bytes * (shape.key_dim + shape.value_dim + op.spec().gate_dim());
  const std::size_t read = matrices + (only_reads ? token * (gpu::kGridChunk - 1) / 2 : 0);
  const std::size_t written = only_reads ? token + matrices / gpu::kGridChunk : matrices;
  measure(bench, context, {arrays.bytes + read + written, arrays.tokens(), read},
          [&] { op.run(context, state, arrays.batch, form); });
  state.position(context);  // It throws if the gates were refused, which takes no time.
}

void device_attention(benchmark::State& bench, DType dtype) {
  cuda::Context context;
  const DeviceArrays arrays(bench, dtype);
  const Index window = or_emulated(kWindow, 4);
  const cuda::Attention op(context, Attention(Spec::xpos(arrays.shape), {Mask::window, window}));
  cuda::Cache cache(context, op, {.slots = arrays.batch.streams, .dtype = dtype});
  for (Index fed = 0; fed < window; fed += arrays.batch.q.extents.tokens) {
    op.run(context, cache, arrays.batch);
  }
  measure(bench, context, {arrays.bytes + cache.bytes(), arrays.tokens(), cache.bytes()},
          [&] { op.run(context, cache, arrays.batch); });
}

benchmark::internal::Benchmark* timed(benchmark::internal::Benchmark* bench) {
  if (cuda::is_emulated()) bench->Iterations(1);
  return bench->UseManualTime();
}

void describe_device() {
  const cuda::detail::Device device = cuda::detail::open_device();
  benchmark::AddCustomContext("device", device.name);
  benchmark::AddCustomContext("multiprocessors", std::to_string(device.multiprocessors));
}

}  // namespace

void register_cuda_benchmarks() {
  describe_device();
  timed(add_benchmark("copy", copy));
  for (const auto& [type, dtype] : {std::pair("/bf16", DType::bf16), {"/f32", DType::f32}}) {
    for (const auto& [name, form] : kNamedForms) {
      auto* bench = timed(add_benchmark(std::string(name) + type, device_retention, form, dtype,
                                        Gate::none, false));
      if (form == Form::chunkwise) {
        in_shapes(bench, {{8, 16, 8192, 128, 128},
                          {8, 32, 8192, 64, 64},
                          {4, 8, 8192, 256, 512},
                          {1, 16, 8192, 128, 128},
                          {1, 8, 131072, 128, 128},
                          {256, 16, 1, 128, 128},
                          {256, 32, 1, 64, 64},
                          {64, 8, 1, 256, 512},
                          {1, 8, 1, 256, 512}});
      } else if (form == Form::recurrent) {
        in_shapes(bench, {{256, 16, 1, 128, 128}});
      } else {
        in_shapes(bench, {{1, 16, 4096, 128, 128}});
      }
    }
    in_shapes(timed(add_benchmark(std::string(kAttentionName) + type, device_attention, dtype)),
              {{1, 16, 4096, 128, 128}, {64, 16, 1, 128, 128}, {1, 16, 1, 128, 128}});
  }
  for (const auto& [name, gate, delta_rule] : {std::tuple("head_gate", Gate::head, false),
                                               {"channel_gate", Gate::channel, false},
                                               {"gated_delta", Gate::head, true}}) {
    in_shapes(timed(add_benchmark(std::string("retention/") + name + "/bf16", device_retention,
                                  Form::chunkwise, DType::bf16, gate, delta_rule)),
              {{8, 16, 8192, 128, 128}, {256, 16, 1, 128, 128}});
  }
}

}  // namespace retain
