#include <numeric>

#include "backend/cuda/step/moves.hpp"
#include "cuda/device.hpp"

namespace retain::test {
namespace {

using cuda::detail::Buffer;
using cuda::detail::Recording;
using CudaRecording = DeviceTest;

/// Sends a row from a table through a temporary and scratch to a result.
Floats round_trip(Recording& step, const Floats& row) {
  Floats back(row.size());
  const float* from = step.table(row);
  for (float* to :
       {step.temporary<float>(std::ssize(row)),
        reinterpret_cast<float*>(step.scratch(row.size() * 4)), step.result(std::span(back))}) {
    const gpu::RowMove move = {to, std::exchange(from, to)};
    move_rows(step, {&move, 1}, std::ssize(row));
  }
  step.run();
  return back;
}

TEST_F(CudaRecording, AReplayReadsItsOwnTablesAndMemoryGrows) {
  Recording step;
  float first = 0;
  for (const Index width : {300, 300, 70'000, 300}) {
    Floats row(width);
    std::iota(row.begin(), row.end(), ++first);
    EXPECT_EQ(round_trip(step, row), row);
  }
}

TEST_F(CudaRecording, ABufferIsAValue) {
  Buffer original = Buffer::of(Floats{1, 2, 3});
  const Buffer copy = original;
  original.clear(4, 4);
  Floats floats(3);
  copy.download(0, floats);
  EXPECT_EQ(floats, (Floats{1, 2, 3}));
  Buffer other(40);
  other = original;
  other.download(0, floats);
  EXPECT_EQ(floats, (Floats{1, 0, 3}));
  EXPECT_EQ(other.bytes(), 12);
}

}  // namespace
}  // namespace retain::test
