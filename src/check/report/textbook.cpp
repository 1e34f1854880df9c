#include "check/report/textbook.hpp"

#include <algorithm>
#include <cmath>
#include <complex>

#include "check/rounding.hpp"
#include "check/runner.hpp"
#include "check/truth.hpp"

namespace retain::detail {
namespace {

constexpr Index kTokens = 4;
constexpr Index kValueDim = 8;
constexpr Index kLastPosition = Index{1} << 62;
constexpr double kPositionStep = 1.12;

/// ζ^(−n/base), as that type holds it.
double growing_factor(DType type, double log_decay, Index n) {
  return round_to(type, std::exp(-log_decay * static_cast<double>(n)));
}

std::optional<Index> first_overflow(DType type, double log_decay) {
  const auto overflows = [&](Index n) { return std::isinf(growing_factor(type, log_decay, n)); };
  if (!overflows(kLastPosition)) return std::nullopt;
  Index finite = 0;
  Index infinite = kLastPosition;
  while (infinite - finite > 1) {
    const Index middle = finite + (infinite - finite) / 2;
    (overflows(middle) ? infinite : finite) = middle;
  }
  return infinite;
}

/// Only the factors and the scaled q and k are rounded, so that nothing else is blamed on them.
std::vector<float> run_textbook(const Case& inputs, DType type) {
  const Spec& spec = inputs.spec;
  const Index pairs = spec.shape.key_dim / 2;
  const auto encode = [&](const Tensor& tensor, Index sign) {
    std::vector<double> x = tensor.doubles();
    for (Index i = 0; i < kTokens * pairs; ++i) {
      const auto n = static_cast<Index>(inputs.position) + i / pairs;
      const double factor = growing_factor(type, spec.log_decay[i % pairs], sign * n);
      const std::complex<double> turned =
          std::complex(x[2 * i], x[2 * i + 1]) *
          std::polar(1.0, Angle{spec.theta[i % pairs].units * n}.radians());
      x[2 * i] = round_to(type, turned.real() * factor);
      x[2 * i + 1] = round_to(type, turned.imag() * factor);
    }
    return x;
  };
  const std::vector<double> q = encode(inputs.q, -1);
  const std::vector<double> k = encode(inputs.k, 1);
  const std::vector<double> v = inputs.v.doubles();
  std::vector<double> output(kTokens * kValueDim);
  for (Index m = 0; m < kTokens; ++m) {
    for (Index n = 0; n <= m; ++n) {
      double score = 0;
      for (Index c = 0; c < 2 * pairs; ++c) score += q[m * 2 * pairs + c] * k[n * 2 * pairs + c];
      for (Index c = 0; c < kValueDim; ++c) {
        output[m * kValueDim + c] += *spec.scale * score * v[n * kValueDim + c];
      }
    }
  }
  return {output.begin(), output.end()};
}

}  // namespace

OverflowTrial run_overflow_trial(Index key_dim, double scale_base) {
  Case inputs = Case::of(Spec::xpos({1, key_dim, kValueDim}, scale_base), std::nullopt,
                         RandomCheckInput{.streams = 1, .tokens = kTokens});
  const Truth truth(inputs);
  const auto runner = make_cpu_runner({});
  OverflowTrial trial;
  trial.float16_limit = first_overflow(DType::f16, inputs.spec.log_decay[0]);
  trial.float32_limit = first_overflow(DType::f32, inputs.spec.log_decay[0]);
  const double end = std::min(20 * static_cast<double>(trial.float32_limit.value_or(kLastPosition)),
                              static_cast<double>(kLastPosition));
  for (Index last = kTokens - 1; static_cast<double>(last) < end;
       last = static_cast<Index>(static_cast<double>(last) * kPositionStep) + 1) {
    inputs.position = last + 1 - kTokens;
    trial.positions.push_back(static_cast<double>(last));
    trial.float16.push_back(truth.output_error(run_textbook(inputs, DType::f16)));
    trial.float32.push_back(truth.output_error(run_textbook(inputs, DType::f32)));
    trial.ours.push_back(truth.output_error(run_case(*runner, inputs, Form::chunkwise).output));
  }
  return trial;
}

}  // namespace retain::detail
