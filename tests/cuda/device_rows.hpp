// Activations and weights for the tests of the kernels that work on a model's rows.
#pragma once

#include "backend/cuda/rows/pointwise.hpp"
#include "cuda/device.hpp"

namespace retain::test {

using detail::Activation;
using detail::Activations;

/// The same [count, width] numbers on the host and on the device, with no room to spare.
struct TwinRows {
  TwinRows(Floats numbers, Index width)
      : floats(std::move(numbers)),
        buffer(cuda::detail::Buffer::of(floats)),
        host{floats.data(), std::ssize(floats) / width, width},
        device{buffer.as<float>(), host.count, width} {}
  TwinRows(Index count, Index width, std::uint64_t seed = 1)
      : TwinRows(normal(count * width, seed), width) {}
  TwinRows(const TwinRows&) = delete;

  Floats from_device() const {
    Floats numbers(floats.size());
    buffer.download(0, numbers);
    return numbers;
  }

  Floats floats;
  cuda::detail::Buffer buffer;
  Activations host, device;
};

class RowsTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped()) recording_.emplace();
  }

  cuda::detail::Recording& step() { return *recording_; }
  detail::Workers& workers() { return detail::Workers::of(cpu_); }

  /// Runs the step. The device must then have NaN where the host has, and be close elsewhere.
  testing::AssertionResult twins_agree(const TwinRows& rows, double tolerance = 1e-6) {
    step().run();
    Floats ours = rows.from_device();
    Floats theirs = rows.floats;
    for (std::size_t i = 0; i < ours.size(); ++i) {
      if (std::isnan(ours[i]) && std::isnan(theirs[i])) ours[i] = theirs[i] = 0;
    }
    const double error = peak_error(ours, theirs);
    if (error <= tolerance) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the CPU's result is " << error << " away";
  }

  cuda::detail::Parameters parameters;

 private:
  Context cpu_;
  std::optional<cuda::detail::Recording> recording_;
};

}  // namespace retain::test
