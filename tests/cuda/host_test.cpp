// Graphs, limits and refusals.
#include <cuda_runtime_api.h>

#include <cmath>

#include "cuda/device.hpp"

namespace retain::test {
namespace {

using cuda::detail::download;
using cuda::detail::upload;

class CudaHost : public DeviceTest {
 protected:
  /// Records `call`, which a capture allows only if it neither allocates nor waits, and then
  /// replays it after each `prepare(i)`.
  void replay(int times, const std::function<void()>& call,
              const std::function<void(int)>& prepare) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t instance = nullptr;
    ASSERT_EQ(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeGlobal), cudaSuccess);
    call();
    ASSERT_EQ(cudaStreamEndCapture(stream(), &graph), cudaSuccess);
    ASSERT_EQ(cudaGraphInstantiate(&instance, graph, 0), cudaSuccess);
    for (int i = 0; i < times; ++i) {
      prepare(i);
      ASSERT_EQ(cudaGraphLaunch(instance, stream()), cudaSuccess);
    }
    context().synchronize();
    cudaGraphExecDestroy(instance);
    cudaGraphDestroy(graph);
  }

  /// The outputs of one head of 8×8, from one recorded call of `step` tokens in bfloat16.
  Floats replay_tokens(Problem& problem, Index step,
                       const std::function<void(const cuda::Batch&)>& call) {
    round_inputs(problem, DType::bf16);
    const DeviceBatch arrays(Problem(problem.op.spec(), step), {DType::bf16});
    Floats outputs;
    const auto collect = [&] {
      const Floats piece = output_of(arrays);
      outputs.insert(outputs.end(), piece.begin(), piece.end());
    };
    const auto put = [&](const DeviceArray& array, const Floats& input, int i) {
      const Index count = step * array.view().extents.channels;
      const std::vector<BFloat16> rows(&input[i * count], &input[i * count] + count);
      upload(stream(), array.view().data, rows.data(), rows.size() * sizeof(BFloat16));
    };
    replay(
        static_cast<int>(problem.tokens / step), [&] { call(arrays.slice(0, step)); },
        [&](int i) {
          if (i > 0) collect();
          put(arrays.q, problem.q, i);
          put(arrays.k, problem.k, i);
          put(arrays.v, problem.v, i);
          if (arrays.g) put(*arrays.g, problem.g, i);
          if (arrays.beta) put(*arrays.beta, problem.beta, i);
        });
    collect();
    return outputs;
  }

  const Spec small = Spec::xpos_retention({.heads = 1, .key_dim = 8, .value_dim = 8});
};

TEST_F(CudaHost, ReplayingOneRecordedCallDecodesEveryToken) {
  for (const auto& [form, step] : {std::pair(Form::recurrent, 1),
                                   {Form::chunkwise, 1},
                                   {Form::chunkwise, 520},
                                   {Form::parallel, 5}}) {
    Problem problem(small, step > 5 ? 2 * step : 20);
    problem.position = 77;
    const cuda::Retention op(context(), problem.op);
    cuda::State state(context(), op, {.position = problem.position});
    const Floats outputs = replay_tokens(problem, step, [&, form = form](const cuda::Batch& batch) {
      op.run(context(), state, batch, form);
    });
    EXPECT_TRUE(is_close({outputs, matrix_of(problem, state)}, problem.truth(),
                         step == 1 ? kTolerance : kHalfTolerance));
    EXPECT_EQ(state.position(context()), problem.position + problem.tokens);
  }
}

TEST_F(CudaHost, AReplayReadsItsGatesAnew) {
  for (const auto& [form, step] :
       {std::pair(Form::chunkwise, 1), {Form::chunkwise, 5}, {Form::parallel, 5}}) {
    Problem problem(Spec::gated(small.shape, Gate::channel, true), 10);
    const cuda::Retention op(context(), problem.op);
    cuda::State state(context(), op);
    const Floats outputs = replay_tokens(problem, step, [&, form = form](const cuda::Batch& batch) {
      op.run(context(), state, batch, form);
    });
    EXPECT_TRUE(is_close({outputs, matrix_of(problem, state)}, problem.truth()));
  }
}

TEST_F(CudaHost, GatesThatAreMissingOrUnwantedAreRefusedByName) {
  const Problem problem(Spec::gated(small.shape, Gate::head, true), 3);
  const DeviceBatch arrays(problem, {});
  const cuda::Batch whole = arrays.slice(0, 3);
  const auto refuses_gates = [&](Gate gate, bool delta_rule, const Gates& gates, const char* part) {
    const cuda::Retention op(context(), Retention(Spec::gated(small.shape, gate, delta_rule)));
    cuda::Batch batch = whole;
    batch.gates = gates;
    return refuses([&] { op.run(context(), batch); }, part);
  };
  EXPECT_TRUE(refuses_gates(Gate::head, true, {.beta = whole.gates.beta}, "g is missing"));
  EXPECT_TRUE(refuses_gates(Gate::head, true, {.g = whole.gates.g}, "beta is missing"));
  EXPECT_TRUE(refuses_gates(Gate::none, true, whole.gates, "g is given"));
  EXPECT_TRUE(refuses_gates(Gate::head, false, whole.gates, "beta is given"));
  EXPECT_TRUE(refuses_gates(Gate::channel, true, whole.gates, "g is [1, 3, 1]"));
  EXPECT_TRUE(refuses_gates(Gate::channel, false, {.g = whole.out}, "out overlaps"));
  const cuda::Attention attention(context(), Attention(small));
  EXPECT_TRUE(refuses([&] { attention.run(context(), whole); }, "for retention only"));
  EXPECT_THAT(output_of(arrays), testing::Each(testing::IsNan()));
}

TEST_F(CudaHost, ReplayingAttentionGoesRoundItsCache) {
  AttentionProblem problem(small, {Mask::blockwise, 3}, 20);
  const cuda::Attention op(context(), problem.attention);
  cuda::Cache cache(context(), op, {.dtype = DType::bf16});
  const Floats outputs =
      replay_tokens(problem, 1, [&](const cuda::Batch& batch) { op.run(context(), cache, batch); });
  EXPECT_LE(relative_error(outputs, problem.true_attention()), kHalfTolerance);
}

TEST_F(CudaHost, ACallWithNoStateStartsEmptyEveryTime) {
  std::vector<AttentionProblem> problems = {{small, {}, 20, 1}, {small, {}, 20, 2}};
  for (Problem& problem : problems) round_inputs(problem, DType::bf16);
  const cuda::Retention retention(context(), problems[0].op);
  const cuda::Attention attention(context(), problems[0].attention);
  const DeviceBatch arrays(std::vector<Problem>(problems.begin(), problems.end()), {DType::bf16});
  for (const bool attends : {false, false, true, true}) {
    if (attends) {
      attention.run(context(), arrays.slice(0, 20));
    } else {
      retention.run(context(), arrays.slice(0, 20));
    }
    const Floats outputs = output_of(arrays);
    for (std::size_t i = 0; i < problems.size(); ++i) {
      const auto truth = attends ? problems[i].true_attention() : problems[i].truth().output;
      EXPECT_LE(relative_error(std::span(outputs).subspan(i * 160, 160), truth), kHalfTolerance);
    }
  }
}

TEST_F(CudaHost, AResetSlotIsFreshAndItsNeighbourUntouched) {
  Problem problem(small, 1);
  const cuda::Retention op(context(), problem.op);
  cuda::State state(context(), op, {.slots = 2});
  State poisoned(problem.op);
  poisoned.assign(Floats(64, NAN), 99);
  for (const Index slot : {0, 1}) state.upload(context(), poisoned, slot);
  problem.position = 4;
  state.reset(context(), 0, problem.position);
  const DeviceBatch arrays(problem, {});
  op.run(context(), state, arrays.slice(0, 1));
  const Floats output = output_of(arrays);
  EXPECT_TRUE(is_close({output, matrix_of(problem, state)}, problem.truth()));
  EXPECT_THAT(matrix_of(problem, state, 1), testing::Each(testing::IsNan()));
  EXPECT_EQ(state.position(context(), 1), 99U);
}

TEST_F(CudaHost, DecodesMoreThan65535HeadsInOneLaunch) {
  constexpr Index kStreams = 257;
  const Problem problem(Spec::xpos_retention({.heads = 256, .key_dim = 2, .value_dim = 1}), 1);
  const cuda::Retention op(context(), problem.op);
  cuda::State state(context(), op, {.slots = kStreams});
  const DeviceBatch arrays(std::vector<Problem>(kStreams, problem), {});
  op.run(context(), state, arrays.slice(0, 1));
  const Floats outputs = output_of(arrays);
  const reference::Result truth = problem.truth();
  for (Index i = 0; i < kStreams; ++i) {
    const Floats output(&outputs[i * 256], &outputs[i * 256] + 256);
    ASSERT_TRUE(is_close({output, matrix_of(problem, state, i)}, truth)) << i;
  }
}

TEST_F(CudaHost, ReachesElementsPastTwoToThe31) {
  constexpr Index kFar = (Index{1} << 31) + 4096;
  cuda::detail::DeviceMemory memory;
  try {
    memory = cuda::detail::allocate((kFar + 4096) * sizeof(BFloat16));
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  Problem problem(Spec::xpos_retention({.heads = 2, .key_dim = 8, .value_dim = 8}), 2);
  round_inputs(problem, DType::bf16);
  const cuda::Retention op(context(), problem.op);
  for (const Strides strides : {Strides{kFar, 8, 1}, Strides{8, kFar, 1}}) {
    const auto row = [&](Index array, Index i) {
      return reinterpret_cast<BFloat16*>(memory.get()) + array * 64 + i / 2 * strides.head +
             i % 2 * strides.token;
    };
    const auto view = [&](Index array) { return MutableView(row(array, 0), {2, 2, 8}, strides); };
    const Floats* inputs[] = {&problem.q, &problem.k, &problem.v};
    for (Index i = 0; i < 12; ++i) {
      const float* numbers = &(*inputs[i / 4])[i % 4 * 8];
      upload(stream(), row(i / 4, i % 4), std::vector<BFloat16>(numbers, numbers + 8).data(), 16);
    }
    for (const Form form : {Form::parallel, Form::chunkwise, Form::recurrent}) {
      cuda::State state(context(), op);
      for (Index i = 0; i < 4; ++i) cuda::detail::clear(stream(), row(3, i), 16);
      op.run(context(), state, {view(0), view(1), view(2), view(3)}, form);
      std::vector<BFloat16> rounded(32);
      for (Index i = 0; i < 4; ++i) download(stream(), &rounded[i * 8], row(3, i), 16);
      const Floats output(rounded.begin(), rounded.end());
      EXPECT_TRUE(is_close({output, matrix_of(problem, state)}, problem.truth(), kHalfTolerance));
    }
  }
}

TEST_F(CudaHost, ArgumentsAreRefusedByNameAndNoStateChanges) {
  const Problem problem(small, 3);
  const cuda::Retention op(context(), problem.op);
  cuda::State state(context(), op, {.slots = 2});
  const DeviceBatch arrays(std::vector<Problem>(2, problem), {});
  const auto refuses_change = [&](void (*change)(cuda::Batch&), const std::string& part) {
    cuda::Batch batch = arrays.slice(0, 3);
    change(batch);
    return refuses([&] { op.run(context(), state, batch); }, part);
  };
  EXPECT_TRUE(refuses_change([](cuda::Batch& b) { b.k.extents.tokens = 2; }, "k is [1, 2, 8]"));
  EXPECT_TRUE(refuses_change([](cuda::Batch& b) { b.v.data = nullptr; }, "v is null"));
  EXPECT_TRUE(refuses_change([](cuda::Batch& b) { b.streams = 3; }, "3 streams, for 2 slots"));
  EXPECT_TRUE(refuses_change([](cuda::Batch& b) { b.streams = -1; }, "-1 streams"));
  EXPECT_TRUE(refuses_change([](cuda::Batch& b) { b.strides.out = 0; }, "two streams overlap"));
  EXPECT_TRUE(refuses_change([](cuda::Batch& b) { b.strides.out = 23; }, "two streams overlap"));

  const Retention other(Spec::rope(problem.shape()));
  State foreign(other);
  EXPECT_TRUE(
      refuses([&] { cuda::Retention(context(), other).run(context(), state, arrays.slice(0, 3)); },
              "another spec"));
  EXPECT_TRUE(refuses([&] { state.upload(context(), foreign); }, "another spec"));
  EXPECT_TRUE(refuses([&] { state.download(context(), foreign); }, "another spec"));
  EXPECT_TRUE(refuses([&] { state.reset(context(), 2); }, "no slot 2 among 2"));
  EXPECT_TRUE(refuses([&] { cuda::State none(context(), op, {.slots = 0}); }, "0 slots"));
  EXPECT_EQ(state.position(context()), 0U);
  EXPECT_THAT(output_of(arrays), testing::Each(testing::IsNan()));
}

TEST_F(CudaHost, RunningOutOfMemoryIsAnErrorThatPasses) {
  const Problem problem(small, 3);
  const cuda::Retention op(context(), problem.op);
  EXPECT_TRUE(
      refuses([&] { cuda::State huge(context(), op, {.slots = 2'000'000'000}); }, "out of memory"));
  const cuda::Attention attention(context(), Attention(small, {Mask::window, Index{1} << 40}));
  EXPECT_TRUE(refuses([&] { cuda::Cache huge(context(), attention); }, "holds at most"));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_TRUE(agrees(problem, Form::chunkwise, {}));
}

}  // namespace
}  // namespace retain::test
