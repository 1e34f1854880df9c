// Runs a Problem through retain::cuda, on a GPU or on the emulator, whichever is linked.
#pragma once

#include <optional>

#include "backend/cuda/runtime.hpp"
#include "formats/safetensors.hpp"
#include "retain/cuda.hpp"
#include "support/attention_problem.hpp"

namespace retain::test {

/// With 16-bit operands on tensor cores.
constexpr double kHalfTolerance = 1e-2;

using Arrangement = Strides (*)(Extents);

/// Streams of [heads, tokens, channels] on the device, with NaN in every gap and no room to spare.
class DeviceArray {
 public:
  /// From dense numbers, one stream after another.
  DeviceArray(const Floats& dense, Extents extents, DType dtype, Arrangement arrange);

  MutableView view() const;
  Index stream_stride() const { return stream_stride_; }
  /// Fails the test if a gap has been written to.
  Floats dense() const;

 private:
  Index offset(Index element) const;

  Extents extents_;
  Strides strides_;
  DType dtype_;
  Index elements_, stream_stride_;
  std::size_t bytes_;
  cuda::detail::DeviceMemory memory_;
};

struct Storage {
  DType in = DType::f32;
  DType out = DType::f32;
  Arrangement arrange = Strides::heads_first;
};

/// The inputs of some problems of one shape and length, and outputs that start as NaN.
struct DeviceBatch {
  DeviceBatch(std::span<const Problem> problems, const Storage& storage);
  DeviceBatch(const Problem& problem, const Storage& storage)
      : DeviceBatch({&problem, 1}, storage) {}

  /// Tokens [first, first + count) of every stream.
  cuda::Batch slice(Index first, Index count) const;

  Index streams;
  DeviceArray q, k, v, out;
  std::optional<DeviceArray> g, beta;
};

cuda::detail::DeviceMemory on_device(const std::vector<std::int32_t>& numbers);
inline const std::int32_t* as_numbers(const cuda::detail::DeviceMemory& memory) {
  return reinterpret_cast<const std::int32_t*>(memory.get());
}

/// With gates, tensor cores take each operand in two parts, which hold 16 bits.
constexpr double kSplitTolerance = 5e-5;

/// Rounds q, k, v and the gates, so that the reference is given what the kernels are.
void round_inputs(Problem& problem, DType dtype);
inline double tolerance_of(DType dtype) {
  return dtype == DType::f32 ? kTolerance : kHalfTolerance;
}

/// Under the emulator, a small shape in place of one that fills a GPU.
inline Shape or_small(const Shape& shape) { return cuda::is_emulated() ? Shape{1, 8, 8} : shape; }

/// Works on a CUDA stream of its own, and skips where there is no GPU.
///
/// A test that outlasts $RETAIN_TEST_SECONDS ends the process, and so does a kernel's fault, after
/// which CUDA fails every call. A failed test leaves its call in the folder $RETAIN_FAILED_CASES.
class DeviceTest : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  cuda::Context& context() { return *context_; }
  cuda::StreamHandle stream() const { return stream_; }

  Floats output_of(const DeviceBatch& batch);
  Floats matrix_of(const Problem& problem, const cuda::State& state, Index slot = 0);

  /// All tokens, in calls whose lengths go round `pieces`, or in one call.
  Outcome run(const Problem& problem, Form form, const Storage& storage,
              const std::vector<Index>& pieces = {});
  Floats attend(const AttentionProblem& problem, const Storage& storage,
                const std::vector<Index>& pieces = {});

  /// Runs the middle of a stream in a slot, and its two ends on the CPU.
  void expect_moves_to_and_from_the_cpu(const Spec& spec, Form form, DType dtype);
  /// For one head with Dv = 8. Runs a batch whose streams have these lengths, and their own
  /// positions and slots, of which a fifth has none. Holds each to the reference, and to
  /// the bits that it has alone.
  void expect_streams_apart(const Spec& spec, const std::vector<std::int32_t>& lengths, Form form,
                            DType dtype, double tolerance);

  /// Rounds the inputs, runs them, and holds the result to the reference.
  testing::AssertionResult agrees(Problem problem, Form form, const Storage& storage,
                                  const std::vector<Index>& pieces = {});
  testing::AssertionResult agrees(AttentionProblem problem, const Storage& storage,
                                  const std::vector<Index>& pieces = {});

 private:
  /// Keeps the last call before the test's first failure.
  void remember(const Problem& problem, const AttentionOptions* mask, DType dtype,
                const Outcome& outcome);

  std::optional<detail::TensorFile> last_call_;
  cuda::StreamHandle stream_ = nullptr;
  std::optional<cuda::Context> context_;
};

}  // namespace retain::test
