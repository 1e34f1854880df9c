#include "cuda/device.hpp"

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "backend/cuda/resident_operator.hpp"
#include "base/memory.hpp"
#include "cuda/failed_case.hpp"
#include "ops/spec.hpp"

namespace retain::test {
namespace {

using detail::size_of;

template <class Visit>
auto with_type(DType dtype, const Visit& visit) {
  if (dtype == DType::f32) return visit(float());
  return dtype == DType::bf16 ? visit(BFloat16()) : visit(Float16());
}

Floats joined(std::span<const Problem> problems, Floats Problem::*input) {
  Floats all;
  for (const Problem& problem : problems) {
    all.insert(all.end(), (problem.*input).begin(), (problem.*input).end());
  }
  return all;
}

DeviceArray input_of(std::span<const Problem> problems, Floats Problem::*input, Index channels,
                     const Storage& storage) {
  const Index tokens = problems[0].tokens;
  const Index heads = std::ssize(problems[0].*input) / (tokens * channels);
  return {joined(problems, input), {heads, tokens, channels}, storage.in, storage.arrange};
}

void for_each_piece(Index tokens, const std::vector<Index>& pieces,
                    const std::function<void(Index, Index)>& visit) {
  for (Index first = 0, call = 0; first < tokens; ++call) {
    const Index wanted = pieces.empty() ? tokens : pieces[call % pieces.size()];
    visit(first, std::min(wanted, tokens - first));
    first += wanted;
  }
}

const char* setting(const char* name) {
  return std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets one
}

}  // namespace

DeviceArray::DeviceArray(const Floats& dense, Extents extents, DType dtype, Arrangement arrange)
    : extents_(extents),
      strides_(arrange(extents)),
      dtype_(dtype),
      elements_(std::ssize(dense)),
      stream_stride_(std::abs(strides_.head) * (extents.heads - 1) +
                     std::abs(strides_.token) * (extents.tokens - 1) +
                     std::abs(strides_.channel) * (extents.channels - 1) + 1),
      bytes_(elements_ / (extents.heads * extents.tokens * extents.channels) * stream_stride_ *
             size_of(dtype)),
      memory_(cuda::detail::allocate(bytes_)) {
  with_type(dtype, [&]<class T>(T) {
    std::vector<T> storage(bytes_ / sizeof(T), T(NAN));
    for (Index i = 0; i < elements_; ++i) storage[offset(i)] = T(dense[i]);
    cuda::detail::upload(nullptr, memory_.get(), storage.data(), bytes_);
  });
}

Index DeviceArray::offset(Index element) const {
  Index sum = 0;
  for (const auto& [extent, stride] : {std::pair(extents_.channels, strides_.channel),
                                       {extents_.tokens, strides_.token},
                                       {extents_.heads, strides_.head}}) {
    sum += stride * (element % extent - (stride < 0 ? extent - 1 : 0));
    element /= extent;
  }
  return sum + element * stream_stride_;
}

MutableView DeviceArray::view() const {
  return {memory_.get() + offset(0) * size_of(dtype_), dtype_, extents_, strides_};
}

Floats DeviceArray::dense() const {
  return with_type(dtype_, [&]<class T>(T) {
    std::vector<T> storage(bytes_ / sizeof(T));
    cuda::detail::download(nullptr, storage.data(), memory_.get(), bytes_);
    Floats values(elements_);
    for (Index i = 0; i < elements_; ++i) {
      values[i] = static_cast<float>(std::exchange(storage[offset(i)], T(NAN)));
    }
    EXPECT_TRUE(
        std::ranges::all_of(storage, [](T x) { return std::isnan(static_cast<float>(x)); }));
    return values;
  });
}

DeviceBatch::DeviceBatch(std::span<const Problem> problems, const Storage& storage)
    : streams(std::ssize(problems)),
      q(input_of(problems, &Problem::q, problems[0].shape().key_dim, storage)),
      k(input_of(problems, &Problem::k, problems[0].shape().key_dim, storage)),
      v(input_of(problems, &Problem::v, problems[0].shape().value_dim, storage)),
      out(Floats(streams * problems[0].blank_output().size(), NAN),
          {problems[0].shape().heads, problems[0].tokens, problems[0].shape().value_dim},
          storage.out, storage.arrange) {
  const Spec& spec = problems[0].op.spec();
  if (spec.gate != Gate::none) g = input_of(problems, &Problem::g, spec.gate_dim(), storage);
  if (spec.delta_rule) beta = input_of(problems, &Problem::beta, 1, storage);
}

cuda::Batch DeviceBatch::slice(Index first, Index count) const {
  return {.q = q.view().slice(first, count),
          .k = k.view().slice(first, count),
          .v = v.view().slice(first, count),
          .out = out.view().slice(first, count),
          .streams = streams,
          .strides = {q.stream_stride(), k.stream_stride(), v.stream_stride(), out.stream_stride(),
                      g ? g->stream_stride() : 0, beta ? beta->stream_stride() : 0},
          .gates = Gates{g ? View(g->view()) : View(), beta ? View(beta->view()) : View()}.slice(
              first, count)};
}

cuda::detail::DeviceMemory on_device(const std::vector<std::int32_t>& numbers) {
  auto memory = cuda::detail::allocate(numbers.size() * sizeof(numbers[0]));
  cuda::detail::upload(nullptr, memory.get(), numbers.data(), numbers.size() * sizeof(numbers[0]));
  return memory;
}

void round_inputs(Problem& problem, DType dtype) {
  with_type(dtype, [&]<class T>(T) {
    for (Floats* input : {&problem.q, &problem.k, &problem.v, &problem.g, &problem.beta}) {
      for (float& x : *input) x = static_cast<float>(T(x));
    }
  });
}

void DeviceTest::SetUp() {
  if (const char* seconds = setting("RETAIN_TEST_SECONDS")) alarm(std::stoi(seconds));
  try {
    context_.emplace();
  } catch (const Error& error) {
    // Kernels that do not load on a GPU that is there are a failure, and no reason to skip.
    const bool is_ours = std::strstr(error.what(), "loading the kernels") != nullptr ||
                         std::strstr(error.what(), "allocating") != nullptr;
    if (is_ours || cuda::is_emulated()) throw;
    GTEST_SKIP() << "No GPU to test: " << error.what();
  }
  ASSERT_EQ(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), cudaSuccess);
  context_->set_stream(stream_);
}

void DeviceTest::TearDown() {
  if (stream_ == nullptr) return;
  if (HasFailure() && last_call_) save_failed_case(*last_call_, setting("RETAIN_FAILED_CASES"));
  if (const cudaError_t status = cudaStreamSynchronize(stream_); status != cudaSuccess) {
    ADD_FAILURE() << "No later test could run in this process: " << cudaGetErrorString(status);
    std::fflush(nullptr);
    std::_Exit(1);
  }
  EXPECT_EQ(cudaStreamDestroy(stream_), cudaSuccess);
}

void DeviceTest::remember(const Problem& problem, const AttentionOptions* mask, DType dtype,
                          const Outcome& outcome) {
  if (HasFailure() || setting("RETAIN_FAILED_CASES") == nullptr) return;
  last_call_ = as_case(problem, mask, dtype, outcome);
}

Floats DeviceTest::output_of(const DeviceBatch& batch) {
  context().synchronize();
  return batch.out.dense();
}

Floats DeviceTest::matrix_of(const Problem& problem, const cuda::State& state, Index slot) {
  State copy(problem.op);
  state.download(context(), copy, slot);
  return copy.matrix();
}

Outcome DeviceTest::run(const Problem& problem, Form form, const Storage& storage,
                        const std::vector<Index>& pieces) {
  const cuda::Retention op(context(), problem.op);
  cuda::State state(context(), op);
  state.upload(context(), problem.start());
  const DeviceBatch batch(problem, storage);
  for_each_piece(problem.tokens, pieces, [&](Index first, Index count) {
    op.run(context(), state, batch.slice(first, count), form);
  });
  Outcome outcome = {output_of(batch), matrix_of(problem, state)};
  remember(problem, nullptr, storage.in, outcome);
  EXPECT_EQ(state.position(context()), problem.position + problem.tokens);
  return outcome;
}

Floats DeviceTest::attend(const AttentionProblem& problem, const Storage& storage,
                          const std::vector<Index>& pieces) {
  const cuda::Attention op(context(), problem.attention);
  cuda::Cache cache(
      context(), op,
      {.position = problem.position, .capacity = problem.tokens, .dtype = storage.in});
  const DeviceBatch batch(problem, storage);
  for_each_piece(problem.tokens, pieces, [&](Index first, Index count) {
    op.run(context(), cache, batch.slice(first, count));
  });
  const Outcome outcome = {output_of(batch), {}};
  remember(problem, &problem.attention.options(), storage.in, outcome);
  EXPECT_EQ(cache.position(context()), problem.position + problem.tokens);
  return outcome.output;
}

void DeviceTest::expect_moves_to_and_from_the_cpu(const Spec& spec, Form form, DType dtype) {
  Problem problem(spec, 60);
  round_inputs(problem, dtype);
  Context cpu;
  State state = problem.start();
  Floats output = problem.blank_output();
  problem.feed(cpu, state, output, Form::chunkwise, 0, 21);  // Which leaves tokens pending.

  const cuda::Retention op(context(), problem.op);
  cuda::State slots(context(), op, {.slots = 3});
  slots.upload(context(), state, 2);
  const DeviceBatch arrays(problem, {dtype});
  const auto slot = on_device({2});
  cuda::Batch batch = arrays.slice(21, 22);
  batch.slots = as_numbers(slot);
  op.run(context(), slots, batch, form);
  slots.download(context(), state, 2);

  problem.feed(cpu, state, output, Form::chunkwise, 43, 17);
  const Floats middle = output_of(arrays);
  for (std::size_t i = 0; i < output.size(); ++i) {
    if (std::isnan(output[i])) output[i] = middle[i];
  }
  EXPECT_TRUE(is_close({output, state.matrix()}, problem.truth(), tolerance_of(dtype)));
}

void DeviceTest::expect_streams_apart(const Spec& spec, const std::vector<std::int32_t>& lengths,
                                      Form form, DType dtype, double tolerance) {
  const Index tokens = lengths.back();
  const std::vector<std::int32_t> slots = {3, 0, 4, 1, -1};
  std::vector<Problem> problems;
  const cuda::Retention op(context(), Retention(spec));
  cuda::State state(context(), op, {.slots = 5});
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    Problem& problem = problems.emplace_back(spec, tokens, i);
    problem.position = 1000 * i + 3;
    problem.randomize_initial_matrix();
    round_inputs(problem, dtype);
    if (slots[i] >= 0) state.upload(context(), problem.start(), slots[i]);
  }
  const DeviceBatch arrays(problems, {dtype});
  const auto device_lengths = on_device(lengths);
  const auto device_slots = on_device(slots);
  cuda::Batch batch = arrays.slice(0, tokens);
  batch.lengths = as_numbers(device_lengths);
  batch.slots = as_numbers(device_slots);
  op.run(context(), state, batch, form);

  const Floats outputs = output_of(arrays);
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    Problem& solo = problems[i];
    solo.tokens = slots[i] < 0 ? 0 : lengths[i];
    const auto first = outputs.begin() + i * tokens * 8;
    const auto end = first + solo.tokens * 8;
    EXPECT_THAT(Floats(end, first + tokens * 8), testing::Each(testing::IsNan())) << i;
    if (slots[i] < 0) continue;
    EXPECT_TRUE(
        is_close({Floats(first, end), matrix_of(solo, state, slots[i])}, solo.truth(), tolerance))
        << i;
    EXPECT_EQ(state.position(context(), slots[i]), solo.position + solo.tokens);
    if (solo.tokens == 0) continue;
    for (Floats* input : {&solo.q, &solo.k, &solo.v, &solo.g, &solo.beta}) {
      input->resize(input->size() / tokens * solo.tokens);
    }
    const Outcome alone = run(solo, form, {dtype});
    EXPECT_TRUE(same_bits(Floats(first, end), alone.output)) << i;
    EXPECT_TRUE(same_bits(matrix_of(solo, state, slots[i]), alone.matrix)) << i;
  }
}

testing::AssertionResult DeviceTest::agrees(Problem problem, Form form, const Storage& storage,
                                            const std::vector<Index>& pieces) {
  round_inputs(problem, storage.in);
  const Spec& spec = problem.op.spec();
  double tolerance = form == Form::recurrent ? kTolerance : tolerance_of(storage.in);
  if (detail::is_gated(spec)) {
    const bool is_split =
        form == Form::chunkwise && cuda::detail::suits_tensor_cores(spec, storage.in);
    tolerance = is_split ? kSplitTolerance : kTolerance;
  }
  return is_close(run(problem, form, storage, pieces), problem.truth(),
                  std::max(tolerance, tolerance_of(storage.out)));
}

testing::AssertionResult DeviceTest::agrees(AttentionProblem problem, const Storage& storage,
                                            const std::vector<Index>& pieces) {
  round_inputs(problem, storage.in);
  const double error = relative_error(attend(problem, storage, pieces), problem.true_attention());
  return testing::AssertionResult(error <= tolerance_of(storage.in))
         << "the output is off by " << error;
}

}  // namespace retain::test
