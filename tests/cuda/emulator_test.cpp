// The emulator against planted faults, and what only it can observe of the host's code.
#include "cuda/emulator/emulator.hpp"

#include <cuda_runtime_api.h>

#include <cmath>

#include "cuda/device.hpp"
#include "cuda/faults.hpp"

namespace retain::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct Geometry {
  unsigned blocks = 1;
  unsigned threads = kFaultThreads;
  std::size_t shared_bytes = kFaultSharedBytes;
};

class Emulator : public testing::Test {
 protected:
  void TearDown() override {
    emulator::controls() = {};
    cudaDeviceReset();
  }

  /// Leaves the distance from the right product in `error`.
  cudaError_t run(Planted fault, Geometry geometry = {}) {
    const Floats numbers = normal(Index{24} * 16, 1);
    const std::vector<BFloat16> inputs(numbers.begin(), numbers.end());
    const Floats rounded(inputs.begin(), inputs.end());
    std::vector<double> truth(256);
    for (int i = 0; i < 256 * 16; ++i) {
      truth[i / 16] += rounded[i / 128 % 16 * 16 + i % 16] * rounded[256 + i % 128];
    }
    Floats output(truth.size());
    const auto in = cuda::detail::allocate(inputs.size() * sizeof(BFloat16));
    const auto out = cuda::detail::allocate(output.size() * sizeof(float));
    cuda::detail::upload(nullptr, in.get(), inputs.data(), inputs.size() * sizeof(BFloat16));
    char* pointers[] = {in.get(), out.get()};
    void* arguments[] = {&pointers[0], &pointers[1]};
    cudaLaunchKernel(kernel_with(fault), geometry.blocks, geometry.threads, arguments,
                     geometry.shared_bytes, nullptr);
    cudaMemcpyAsync(output.data(), out.get(), output.size() * sizeof(float), cudaMemcpyDeviceToHost,
                    nullptr);
    error = relative_error(output, truth);
    return cudaGetLastError();
  }

  double error = 0;
};

TEST_F(Emulator, RunsASoundKernel) {
  for (const bool apart : {false, true}) {
    emulator::controls().lanes_apart = apart;
    EXPECT_EQ(run(Planted::nothing), cudaSuccess);
    EXPECT_LE(error, 1e-6);
  }
}

// .ci/cuda also runs the next four under a sanitizer, which must report each.
TEST_F(Emulator, CatchesAMissingBlockBarrier) {
  EXPECT_EQ(run(Planted::missing_block_barrier), cudaSuccess);
  EXPECT_TRUE(std::isnan(error));
}

TEST_F(Emulator, CatchesAMissingWarpBarrier) {
  emulator::controls().lanes_apart = true;
  EXPECT_EQ(run(Planted::missing_warp_barrier), cudaSuccess);
  EXPECT_TRUE(std::isnan(error));
}

TEST_F(Emulator, CatchesAGlobalOverrun) {
  EXPECT_EQ(run(Planted::global_overrun), cudaErrorIllegalAddress);
}

TEST_F(Emulator, CatchesASharedOverrun) {
  EXPECT_EQ(run(Planted::shared_overrun), cudaErrorIllegalAddress);
}

TEST_F(Emulator, CatchesAStrayAtomic) {
  EXPECT_EQ(run(Planted::stray_atomic), cudaErrorIllegalAddress);
}

TEST_F(Emulator, CatchesAShortWait) {
  EXPECT_EQ(run(Planted::short_wait), cudaSuccess);
  EXPECT_TRUE(std::isnan(error));
}

TEST_F(Emulator, CatchesAMisalignedAccess) {
  EXPECT_EQ(run(Planted::misaligned_access), cudaErrorMisalignedAddress);
}

TEST_F(Emulator, CatchesADivergentBarrier) {
  EXPECT_THAT(cudaGetErrorString(run(Planted::divergent_barrier)), HasSubstr("divergent barrier"));
}

TEST_F(Emulator, CatchesSwappedOperands) {
  EXPECT_EQ(run(Planted::swapped_operands), cudaSuccess);
  EXPECT_GT(error, 0.5);
}

TEST_F(Emulator, RefusesAnInstructionThatItDoesNotModel) {
  EXPECT_THAT(cudaGetErrorString(run(Planted::unmodelled_instruction)), HasSubstr("nanosleep"));
}

TEST_F(Emulator, HoldsLaunchesToTheLimitsOfADevice) {
  EXPECT_EQ(run(Planted::nothing, {.blocks = 0}), cudaErrorInvalidConfiguration);
  EXPECT_EQ(run(Planted::nothing, {.blocks = 1U << 31}), cudaErrorInvalidConfiguration);
  EXPECT_EQ(run(Planted::nothing, {.threads = 1056}), cudaErrorInvalidConfiguration);
  EXPECT_EQ(run(Planted::nothing, {.shared_bytes = 50'000}), cudaErrorInvalidValue);
  const auto opt_into = [](int bytes) {
    return cudaFuncSetAttribute(kernel_with(Planted::nothing),
                                cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  };
  EXPECT_EQ(opt_into(50'000), cudaSuccess);
  EXPECT_EQ(run(Planted::nothing, {.shared_bytes = 50'000}), cudaSuccess);
  EXPECT_EQ(opt_into(100 * 1024), cudaErrorInvalidValue);
  EXPECT_EQ(opt_into(48 * 1024), cudaSuccess);
}

class Emulated : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    emulator::controls().launches = &launches;
  }
  void TearDown() override {
    emulator::controls() = {};
    cudaDeviceReset();
    DeviceTest::TearDown();
  }

  std::vector<std::string> kernels_for(const Shape& shape, Index tokens, Form form, DType dtype) {
    launches.clear();
    EXPECT_TRUE(agrees(Problem(Spec::xpos_retention(shape), tokens), form, {dtype, dtype}));
    return launches;
  }

  std::vector<std::string> launches;
};

TEST_F(Emulated, SixteenBitInputGoesThroughTensorCores) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    for (const Shape& shape : {Shape{1, 64, 64}, {1, 128, 128}, {1, 256, 512}}) {
      EXPECT_THAT(kernels_for(shape, 2, Form::chunkwise, dtype),
                  ElementsAre(HasSubstr("chunkwise_fma"), HasSubstr("chunkwise_mma")));
      EXPECT_THAT(kernels_for(shape, 2, Form::parallel, dtype),
                  ElementsAre(HasSubstr("chunkwise_fma"), HasSubstr("tiled_mma"),
                              HasSubstr("chunkwise_mma")));
      launches.clear();
      attend({Spec::xpos(shape), {}, 2}, {dtype});
      EXPECT_THAT(launches,
                  ElementsAre(HasSubstr("tiled_mma"), HasSubstr("open"), HasSubstr("append")));
    }
  }
}

TEST_F(Emulated, DecodingIsOneLaunchAndALongStreamIsCutUp) {
  EXPECT_THAT(kernels_for({8, 64, 64}, 1, Form::chunkwise, DType::bf16),
              ElementsAre(HasSubstr("chunkwise_fma")));
  EXPECT_THAT(
      kernels_for({1, 8, 8}, gpu::kLeastSegment + 1, Form::chunkwise, DType::bf16),
      ElementsAre(HasSubstr("fma"), HasSubstr("mma"), HasSubstr("carry"), HasSubstr("mma")));
}

TEST_F(Emulated, DecodingReadsTheMatrixOnceAndWritesItOnceAChunk) {
  constexpr Shape kShape = {.heads = 1, .key_dim = 128, .value_dim = 128};
  constexpr std::size_t kMatrixBytes = sizeof(float) * 128 * 128;
  for (const Spec& spec : {Spec::retnet(kShape), Spec::gated(kShape, Gate::head, true)}) {
    const Problem problem(spec, 4);
    const cuda::Retention op(context(), problem.op);
    cuda::State state(context(), op, {.position = 13});
    const DeviceBatch arrays(problem, {DType::bf16});
    for (Index token = 0; token < 4; ++token) {
      emulator::Controls& counts = emulator::controls();
      counts.bytes_loaded = counts.bytes_stored = 0;
      op.run(context(), state, arrays.slice(token, 1));
      context().synchronize();
      EXPECT_EQ(counts.bytes_loaded / kMatrixBytes, 1U) << token;
      EXPECT_EQ(counts.bytes_stored / (kMatrixBytes / 8), token == 2 ? 8U : 0U) << token;
    }
  }
}

TEST_F(Emulated, OnlyAHeadsGateWithoutTablesGoesThroughTensorCores) {
  Spec decaying = Spec::gated({1, 8, 8}, Gate::head);
  decaying.log_decay.back() = -1;
  for (const auto& [spec, kernel] :
       {std::pair(Spec::gated({1, 8, 8}, Gate::head, true), "gated_mma"),
        {Spec::gated({1, 8, 8}, Gate::channel), "chunkwise_fma"},
        {Spec::gated({1, 136, 8}, Gate::head), "chunkwise_fma"},
        {decaying, "chunkwise_fma"}}) {
    run(Problem(spec, 2), Form::chunkwise, {DType::bf16});
    EXPECT_THAT(launches.back(), HasSubstr(kernel));
  }
}

TEST_F(Emulated, AnOldDriverIsToldFromAMissingOne) {
  const auto refuses_lag = [](int lag, const std::string& part) {
    emulator::controls().driver_lag = lag;
    return refuses([] { const cuda::Context refused; }, part);
  };
  EXPECT_TRUE(refuses_lag(CUDART_VERSION, "no NVIDIA driver"));
  EXPECT_TRUE(refuses_lag(1000, "this build needs CUDA"));
  // A driver that runs the machine code may still not compile the PTX.
  emulator::controls().refuses_ptx = true;
  EXPECT_TRUE(refuses_lag(0, "update the driver, or add sm_80 to RETAIN_CUDA_CODE"));
}

TEST_F(Emulated, ACallFromEmptyDoesNotWait) {
  const AttentionProblem problem(Spec::xpos({.heads = 1, .key_dim = 8, .value_dim = 8}), {}, 3);
  const cuda::Retention retention(context(), problem.op);
  const cuda::Attention attention(context(), problem.attention);
  const DeviceBatch arrays(problem, {});
  emulator::controls().waits = 0;
  retention.run(context(), arrays.slice(0, 3));
  attention.run(context(), arrays.slice(0, 3));
  EXPECT_EQ(emulator::controls().waits, 0);
  context().synchronize();
  EXPECT_EQ(emulator::controls().waits, 1);
}

TEST_F(Emulated, AGatedCallDoesNotWait) {
  const Problem problem(Spec::gated({1, 8, 8}, Gate::head, true), 2);
  const cuda::Retention op(context(), problem.op);
  const DeviceBatch arrays(problem, {});
  emulator::controls().waits = 0;
  for (const auto& [form, last] : {std::pair(Form::chunkwise, "chunkwise_fma"),
                                   {Form::parallel, "gated_parallel"},
                                   {Form::recurrent, "chunkwise_fma"}}) {
    launches.clear();
    op.run(context(), arrays.slice(0, 2), form);
    ASSERT_EQ(launches.size(), form == Form::parallel ? 3U : 2U);
    EXPECT_THAT(launches.front(), HasSubstr("screen_gates"));
    EXPECT_THAT(launches.back(), HasSubstr(last));
  }
  EXPECT_EQ(emulator::controls().waits, 0);
}

TEST_F(Emulated, TheGatedKernelsNeedNoLanesInStep) {
  emulator::controls().lanes_apart = true;
  const Problem problem(Spec::gated({1, 8, 8}, Gate::channel, true), 18);
  for (const Form form : {Form::parallel, Form::chunkwise, Form::recurrent}) {
    EXPECT_TRUE(agrees(problem, form, {}));
  }
  EXPECT_TRUE(agrees(Problem(Spec::gated({1, 8, 8}, Gate::head, true), 18), Form::chunkwise,
                     {DType::bf16}));
}

TEST_F(Emulated, AKernelsFaultReachesTheCaller) {
  const Problem problem(Spec::rope({.heads = 1, .key_dim = 8, .value_dim = 8}), 2);
  const cuda::Retention op(context(), problem.op);
  cuda::State state(context(), op);
  const DeviceBatch arrays(problem, {});
  cuda::Batch batch = arrays.slice(0, 2);
  batch.q.data = problem.q.data();  // The host's.
  op.run(context(), state, batch);
  EXPECT_TRUE(refuses([&] { context().synchronize(); }, "out of bounds"));
  EXPECT_TRUE(refuses([&] { op.run(context(), state, arrays.slice(0, 2)); }, "out of bounds"));
}

}  // namespace
}  // namespace retain::test
