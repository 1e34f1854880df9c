// The kernels between products, against the CPU's, which tests/ops holds to float64.
#include <list>

#include "backend/cuda/rows/convolution.hpp"
#include "cuda/device_rows.hpp"

namespace retain::test {
namespace {

using cuda::detail::DeviceTail;
using detail::NormKind;
using CudaPointwise = RowsTest;

double in_float64(Activation f, double x) {
  const double cubic = std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x);
  const double values[] = {x,
                           x / (1 + std::exp(-x)),
                           x * std::erfc(-x / std::sqrt(2)) / 2,
                           x / (1 + std::exp(-2 * cubic)),
                           std::max(x, 0.0),
                           std::max(x, 0.0) * x,
                           1 / (1 + std::exp(-x)),
                           std::tanh(x)};
  return values[static_cast<int>(f)];
}

TEST_F(CudaPointwise, ActivationsAgreeWithFloat64AndKeepNan) {
  Floats inputs = {NAN, 0, 1e-20F, -1e15F, 1e15F, -200, 200};
  for (int i = -150; i < 150; ++i) inputs.push_back(static_cast<float>(i) / 16);
  for (int i = 0; i <= static_cast<int>(Activation::tanh); ++i) {
    const auto f = static_cast<Activation>(i);
    const TwinRows x(inputs, std::ssize(inputs));
    activate(step(), f, x.device);
    step().run();
    const Floats y = x.from_device();
    EXPECT_TRUE(std::isnan(y[0])) << i;
    for (std::size_t j = 1; j < y.size(); ++j) {
      const double truth = in_float64(f, inputs[j]);
      ASSERT_NEAR(y[j], truth, 1e-6 * std::abs(truth) + 1e-8) << i << " of " << inputs[j];
    }
  }
}

TEST_F(CudaPointwise, EachElementwiseOperationAgreesWithTheCpu) {
  const Floats vector = normal(37, 3);
  parameters.add(vector);
  const TwinRows wide(9, 50);
  const TwinRows x(9, 37, 2);
  const TwinRows y(9, 37, 4);
  detail::copy_channels(workers(), wide.host, 13, x.host);
  copy_channels(step(), wide.device, 13, x.device);
  detail::scale(workers(), -1.5F, x.host);
  scale(step(), -1.5F, x.device);
  detail::add_bias(workers(), vector, x.host);
  add_bias(step(), parameters, vector, x.device);
  detail::add_weighted(workers(), vector, x.host, y.host);
  add_weighted(step(), parameters, vector, x.device, y.device);
  EXPECT_TRUE(twins_agree(y, 1e-7));
  detail::apply_gate(workers(), Activation::silu, x.host, y.host);
  apply_gate(step(), Activation::silu, x.device, y.device);
  EXPECT_TRUE(twins_agree(y));
}

TEST_F(CudaPointwise, NormsAgreeWithTheCpuAndTakeOnAGate) {
  for (const NormKind kind : {NormKind::none, NormKind::rms, NormKind::layer, NormKind::l2}) {
    // The last takes more than one batch of the largest block.
    for (const auto& [width, parts] : {std::pair(15, 3), {400, 2}, {4100, 1}}) {
      const detail::Norm norm = {kind, parts > 1 ? normal(width / parts, 2) : Floats(),
                                 parts != 2 ? normal(width, 3) : Floats(), 0.01F, parts};
      parameters = {};
      parameters.add(norm.weight);
      parameters.add(norm.bias);
      const TwinRows x(2, width);
      const TwinRows y(2, width, 4);
      detail::normalize(workers(), x.host, norm, y.host);
      normalize(step(), parameters, x.device, norm, y.device);
      for (int i = 0; i < parts - 1; ++i) {  // Only the first can join the norm.
        detail::apply_gate(workers(), Activation::sigmoid, x.host, y.host);
        apply_gate(step(), Activation::sigmoid, x.device, y.device);
      }
      EXPECT_TRUE(twins_agree(y)) << static_cast<int>(kind) << " of " << width;
      if (parts == 1) continue;
      detail::normalize(workers(), y.host, norm, y.host);
      normalize(step(), parameters, y.device, norm, y.device);
      EXPECT_TRUE(twins_agree(y)) << static_cast<int>(kind) << " in place, of " << width;
    }
  }
}

TEST_F(CudaPointwise, GatesAgreeWithTheCpuAndPassTheirNansOn) {
  const detail::StepRule rule = {{0, 1, 2.5F, 0.1F}, 0.05F, 3};
  parameters.add(rule.rates);
  const Floats numbers = {0.3F, -1, 2, NAN, INFINITY, -INFINITY, 100, -100, NAN, NAN, 0, 1};
  enum Kind { decays, steps, betas };
  for (const auto& [kind, heads] : {std::pair(decays, 2), {decays, 4}, {steps, 4}, {betas, 2}}) {
    const TwinRows x(numbers, 4);
    const TwinRows v(3, Index{heads} * 35);
    const TwinRows other(3, v.host.width, 2);
    const TwinRows& stepped = kind == steps ? other : v;
    if (kind == betas) {
      detail::choose_betas(workers(), x.host, 35, v.host);
      choose_betas(step(), x.device, 35, v.device);
    } else {
      detail::choose_decays(workers(), rule, x.host, 35, v.host, stepped.host);
      choose_decays(step(), parameters, rule, x.device, 35, v.device, stepped.device);
    }
    for (const TwinRows* rows : {&x, &v, &other}) EXPECT_TRUE(twins_agree(*rows)) << kind;
  }
}

TEST_F(CudaPointwise, DecaySumsHoldAtAnyPosition) {
  const std::vector<double> log_gammas = {0, -1e-300, -1e-19, -1e-9, -0.01, -5, -HUGE_VAL};
  parameters.add(log_gammas);
  const std::vector<std::uint64_t> positions = {0, 7, (1ULL << 32) + 5, ~0ULL};
  const TwinRows x(4, Index{7} * 3);
  for (Index i = 0; i < 4; ++i) {
    detail::divide_by_decay_sums(workers(), log_gammas, positions[i], x.host.rows(i, 1));
  }
  divide_by_decay_sums(step(), parameters, log_gammas, positions, x.device);
  step().run();
  const Floats y = x.from_device();
  for (std::size_t i = 0; i < y.size(); ++i) EXPECT_NEAR(y[i] / x.floats[i], 1, 5e-7) << i;
}

/// Its ring starts full, as after a reset, so reading before position 0 would show.
detail::ConvolutionTail used_tail(Index width, Index taps, Index undo) {
  const Floats rows = normal((taps + undo) * width, 9);
  return {width, taps - 1, taps + undo, {rows.begin(), rows.end()}};
}

TEST_F(CudaPointwise, StreamsAreConvolvedTogetherAsOnTheCpu) {
  for (const Index taps : {1, 4, 64}) {
    const detail::Convolution convolution = {taps, normal(taps * 35, 2),
                                             taps == 4 ? normal(35, 3) : Floats(), 5};
    parameters = {};
    parameters.add(convolution.weight);
    parameters.add(convolution.bias);
    const TwinRows x(136, 35);
    std::list<detail::ConvolutionTail> host_tails;
    std::list<DeviceTail> tails;
    std::vector<cuda::detail::TailShare> shares = {
        {nullptr, 2, 0, 1}, {nullptr, 0, 1, 132}, {nullptr, ~0ULL - 9, 133, 3}};
    for (auto& share : shares) {
      auto& host = host_tails.emplace_back(used_tail(42, taps, share.first % 3));
      share.tail = &tails.emplace_back(host);
      detail::convolve(workers(), convolution, host, share.position,
                       x.host.rows(share.first, share.count));
    }
    convolve(step(), parameters, convolution, shares, x.device);
    EXPECT_TRUE(twins_agree(x)) << taps;
    auto host = host_tails.begin();
    for (const DeviceTail& tail : tails)
      EXPECT_TRUE(same_bits(tail.to_host().floats, host++->floats));
  }
}

TEST_F(CudaPointwise, AConvolutionHasTheSameBitsAfterCutsUndoAndACopy) {
  const detail::Convolution convolution = {4, normal(Index{4} * 8, 2)};
  parameters.add(convolution.weight);
  const auto feed = [&](DeviceTail& tail, const TwinRows& x, Index first, Index count) {
    const cuda::detail::TailShare share = {&tail, static_cast<std::uint64_t>(first), 0, count};
    convolve(step(), parameters, convolution, {&share, 1}, x.device.rows(first, count));
    step().run();
  };
  const TwinRows whole(20, 8);
  const TwinRows cut(20, 8);
  DeviceTail at_once(8, 4, 0);
  feed(at_once, whole, 0, 20);
  DeviceTail tail(8, 4, 3);
  feed(tail, cut, 0, 1);
  feed(tail, cut, 1, 10);
  feed(tail, TwinRows(20, 8, 5), 11, 3);  // These are taken back.
  DeviceTail copy = tail;
  feed(copy, cut, 11, 9);
  EXPECT_TRUE(same_bits(cut.from_device(), whole.from_device()));
}

}  // namespace
}  // namespace retain::test
