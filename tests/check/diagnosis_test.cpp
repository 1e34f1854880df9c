// Plants each mistake in a plain implementation of its own, to see it named.
#include <algorithm>
#include <cmath>
#include <complex>

#include "support/cases.hpp"

namespace retain::test {
namespace {

using testing::HasSubstr;
using Doubles = std::vector<double>;

constexpr Index kHeads = 3;
constexpr Index kTokens = 100;
constexpr Index kPairs = 4;
constexpr Index kValueDim = 5;

double to_bf16(double x) { return static_cast<float>(BFloat16(static_cast<float>(x))); }
double to_f16(double x) { return static_cast<float>(Float16(static_cast<float>(x))); }
double unchanged(double x) { return x; }

/// Somebody's port of xPos retention, in the textbook's words. Every member is a place to err.
struct Port {
  bool pairs_halves = false;
  std::function<double(double)> theta = [](double i) { return std::pow(10000, -i / kPairs); };
  std::function<double(double)> gamma = [](double h) { return 1 - std::exp2(-5 - h); };
  double scale_base = 512;
  double scale = 1 / std::sqrt(2 * kPairs);
  std::function<Index(Index)> position = [](Index t) { return t; };
  std::function<Index(Index, Index)> steps = [](Index m, Index n) { return m - n; };
  std::function<bool(Index, Index)> sees = [](Index, Index) { return true; };
  /// Changes the weights of one query, given S_m.
  std::function<void(Doubles&, double)> reweigh = [](Doubles&, double) {};
  double (*round_input)(double) = unchanged;
  double (*round_factor)(double) = unchanged;
  double (*round_output)(double) = unchanged;

  double score(const double* q, const double* k, double decay, Index m, Index n) const {
    double sum = 0;
    for (Index i = 0; i < kPairs; ++i) {
      const double zeta = (static_cast<double>(i) / kPairs + 0.4) / 1.4;
      const auto encode = [&](const double* x, Index t, Index power) {
        const std::complex pair(round_input(x[pairs_halves ? i : 2 * i]),
                                round_input(x[pairs_halves ? i + kPairs : 2 * i + 1]));
        return pair * std::polar(1.0, position(t) * theta(i)) *
               round_factor(std::pow(zeta, power / scale_base));
      };
      sum += (encode(q, m, n + steps(m, n)) * std::conj(encode(k, n, -n))).real();
    }
    return scale * std::pow(decay, steps(m, n)) * sum;
  }

  Floats run(const Case& inputs) const {
    const Doubles q = inputs.q.doubles();
    const Doubles k = inputs.k.doubles();
    const Doubles v = inputs.v.doubles();
    Floats output;
    for (Index row = 0; row < kHeads * kTokens; ++row) {
      const Index m = row % kTokens;
      const Index head = row / kTokens;
      Doubles weights(m + 1);
      double decay_sum = 0;
      for (Index n = 0; n <= m; ++n) {
        decay_sum += std::pow(gamma(head), n);
        weights[n] = !sees(m, n) ? (inputs.attention ? -INFINITY : 0)
                                 : score(&q[row * 2 * kPairs], &k[(row - m + n) * 2 * kPairs],
                                         inputs.attention ? 1 : gamma(head), m, n);
      }
      if (inputs.attention) softmax(weights);
      reweigh(weights, decay_sum);
      for (Index c = 0; c < kValueDim; ++c) {
        double sum = 0;
        for (Index n = 0; n <= m; ++n)
          sum += weights[n] * round_input(v[(row - m + n) * kValueDim + c]);
        output.push_back(static_cast<float>(round_output(sum)));
      }
    }
    return output;
  }

  static void softmax(Doubles& weights, double = 0) {
    double total = 0;
    for (double& weight : weights) total += weight = std::exp(weight);
    divide(weights, total);
  }
  static void divide(Doubles& weights, double divisor) {
    for (double& weight : weights) weight /= divisor;
  }
};

Case make_case(const CaseOptions& options = {}) {
  return detail::random_case({{kHeads, 2 * kPairs, kValueDim}, 1, kTokens}, options);
}

Diagnosis diagnose(Case inputs, const Floats& output, DType stored_as = DType::f32) {
  inputs.expected = make_tensor("", inputs.output_dims(), output, stored_as);
  const detail::Truth truth(inputs);
  Report report;
  detail::check_expected({*detail::make_cpu_runner({}), inputs, truth, {}, report});
  return report.diagnosis.value_or(Diagnosis{.cause = "none"});
}

Diagnosis diagnose(const Port& port, const CaseOptions& options = {}) {
  const Case inputs = make_case(options);
  return diagnose(inputs, port.run(inputs));
}

MATCHER_P2(Names, cause, part, "") {  // NOLINT(*-naming): as GoogleTest names its own.
  *result_listener << arg.cause << ": " << arg.explanation;
  return arg.cause == cause && arg.explanation.find(part) != std::string::npos;
}

const CaseOptions kAttention = {.op = Operator::attention};

TEST(Diagnosis, FindsNothingInARightPort) {
  EXPECT_EQ(diagnose({}).cause, "none");
  EXPECT_EQ(diagnose({}, kAttention).cause, "none");
}

TEST(Diagnosis, NamesMistakesInTheScoresOfEitherOperator) {
  for (const CaseOptions& op : {CaseOptions{}, kAttention}) {
    EXPECT_THAT(diagnose({.pairs_halves = true}, op), Names("pair_layout", "(i, i + Dk/2), where"));
    EXPECT_THAT(diagnose({.theta = [](double) { return 0; }}, op), Names("rotation", "not rotate"));
    EXPECT_THAT(diagnose({.position = [](Index t) { return -t; }}, op),
                Names("rotation", "opposite"));
    EXPECT_THAT(diagnose({.position = [](Index t) { return t % 24; }}, op),
                Names("position", "24"));
    EXPECT_THAT(diagnose({.theta = [](double i) { return std::pow(1e4, -i / (kPairs - 1)); }}, op),
                Names("theta", "torchscale"));
    EXPECT_THAT(diagnose({.theta = [](double i) { return std::pow(5e5, -i / kPairs); }}, op),
                Names("theta", "500000"));
    EXPECT_THAT(diagnose({.scale = 1}, op), Names("scale", "missing"));
    EXPECT_THAT(diagnose({.scale = 0.125}, op), Names("scale", "twice"));
    EXPECT_THAT(diagnose({.scale = 2 * Port().scale}, op), Names("scale", "doubled"));
    EXPECT_THAT(diagnose({.scale_base = INFINITY}, op), Names("zeta", "no ζ"));
    EXPECT_THAT(diagnose({.scale_base = -512}, op), Names("zeta", "inverted"));
    EXPECT_THAT(diagnose({.scale_base = 1}, op), Names("scale_base", "is 1,"));
    EXPECT_THAT(diagnose({.scale_base = 1024}, op), Names("scale_base", "is 1024,"));
    EXPECT_THAT(diagnose({.round_input = to_bf16}, op), Names("rounding", "to bfloat16"));
    EXPECT_THAT(diagnose({.round_input = to_f16}, op), Names("rounding", "to float16"));
    EXPECT_THAT(diagnose({.round_output = to_bf16}, op), Names("rounding", "a bfloat16 number"));
  }
  EXPECT_THAT(diagnose({.pairs_halves = true, .scale_base = INFINITY}, kAttention),
              Names("convention", "Llama"));
  EXPECT_THAT(diagnose({.theta = [](double i) { return to_bf16(Port().theta(i)); }}),
              Names("rounding", "θ to bfloat16"));
  EXPECT_THAT(diagnose({.scale = 0.777}), Names("scale", "0.777"));
  EXPECT_THAT(diagnose({}, {.preset = Preset::retnet}), Names("zeta", "does not have"));
}

TEST(Diagnosis, NamesEveryMistakeThatItTakes) {
  EXPECT_THAT(diagnose({.pairs_halves = true, .scale = 1}).causes,
              testing::ElementsAre("pair_layout", "scale"));
  EXPECT_THAT(diagnose({.pairs_halves = true, .scale_base = 128, .scale = 1}).causes,
              testing::UnorderedElementsAre("pair_layout", "scale", "scale_base"));
}

TEST(Diagnosis, NamesMistakesInTheDecay) {
  const auto log_spaced = [](double h) {
    return 1 - std::pow(32, h / 2 - 1) / std::pow(512, h / 2);
  };
  EXPECT_THAT(diagnose({.gamma = log_spaced}), Names("gamma", "geometrically"));
  EXPECT_THAT(diagnose({.gamma = [](double) { return 1; }}), Names("gamma", "γ is 1."));
  EXPECT_THAT(diagnose({.steps = [](Index m, Index n) { return m - n + 1; }}),
              Names("decay_timing", "early"));
  EXPECT_THAT(diagnose({.steps = [](Index m, Index n) { return std::max<Index>(0, m - n - 1); }}),
              Names("decay_timing", "late"));
  EXPECT_THAT(diagnose({.steps = [](Index m, Index n) { return m - n - (m / 16 > n / 16); }}),
              Names("decay_timing", "chunks of 16"));
  EXPECT_THAT(
      diagnose({.steps = [](Index m,
                            Index n) { return m - n - std::max<Index>(0, m / 16 - n / 16 - 1); }}),
      Names("decay_timing", "by 15 steps"));
  EXPECT_THAT(diagnose({.sees = [](Index m, Index n) { return n < m; }}),
              Names("decay_timing", "before adding"));
}

TEST(Diagnosis, FindsTheBoundaryAtWhichTheStateIsDropped) {
  for (const Index chunk : {16, 37}) {
    const Diagnosis found =
        diagnose({.sees = [=](Index m, Index n) { return m / chunk == n / chunk; }});
    EXPECT_THAT(found, Names("state_dropped", "chunks of " + std::to_string(chunk)));
    EXPECT_EQ(found.first, (Place{0, 0, chunk}));
  }
  EXPECT_THAT(diagnose({.sees = [](Index m, Index n) { return m / 20 <= n / 20 + 1; }}),
              Names("state_dropped", "overwrites"));
  Case resumed = make_case();
  resumed.initial_state = normal(kHeads * 2 * kPairs * kValueDim, 0);
  EXPECT_THAT(diagnose(resumed, Port().run(resumed)), Names("state_dropped", "initial state"));
}

TEST(Diagnosis, NamesNormalisers) {
  const auto by_root = [](Doubles& weights, double sum) { Port::divide(weights, std::sqrt(sum)); };
  const auto by_row = [&](Doubles& weights, double sum) {
    by_root(weights, sum);
    double total = 0;
    for (const double weight : weights) total += std::abs(weight);
    Port::divide(weights, std::clamp(total, 1.0, 5e4));
  };
  EXPECT_THAT(diagnose({.reweigh = by_root}), Names("normaliser", "recurrent form"));
  EXPECT_THAT(diagnose({.reweigh = by_row}), Names("normaliser", "parallel form"));
  EXPECT_THAT(diagnose({.reweigh = Port::softmax}), Names("operator", "has a softmax"));
  EXPECT_THAT(diagnose({.theta = [](double i) { return std::pow(1e4, -i / (kPairs - 1)); },
                        .scale_base = INFINITY,
                        .reweigh = by_row}),
              Names("convention", "torchscale"));
}

TEST(Diagnosis, NamesMasks) {
  CaseOptions window = kAttention;
  window.mask = Mask::window;
  window.block = 20;
  EXPECT_THAT(diagnose({}, window), Names("mask", "causal"));
  EXPECT_THAT(diagnose({.sees = [](Index m, Index n) { return m - n <= 20; }}, window),
              Names("mask", "window of 21"));
  CaseOptions biased = kAttention;
  biased.tensors["alibi_slopes"] = 0.1;
  EXPECT_THAT(diagnose({}, biased), Names("alibi", "no ALiBi"));
}

TEST(Diagnosis, NamesMistakesWithKeptTokens) {
  CaseOptions kept = kAttention;
  kept.mask = Mask::window;
  kept.block = 23;
  kept.keep = 4;
  // The port turns each query by its position, so these leave kept keys at their true distance.
  const auto keeping = [](Index keep) {
    return Port{.sees = [=](Index m, Index n) { return n < keep || m - n < 23; }};
  };
  EXPECT_THAT(diagnose(keeping(0), kept), Names("keep", "keeps 0 tokens"));
  EXPECT_THAT(diagnose(keeping(4), kept), Names("keep", "true distance"));
  EXPECT_THAT(diagnose({}, kept), Names("mask", "causal"));

  const auto with_ours = [&](Index block, Index keep) {
    CaseOptions other = kept;
    other.block = block;
    other.keep = keep;
    const auto run =
        detail::run_case(*detail::make_cpu_runner({}), make_case(other), Form::chunkwise);
    return diagnose(make_case(kept), run.output);
  };
  EXPECT_EQ(with_ours(23, 4).cause, "none");
  EXPECT_THAT(with_ours(23, 5), Names("keep", "keeps 5 tokens"));
  EXPECT_THAT(with_ours(19, 4), Names("keep", "a part of the window"));
}

TEST(Diagnosis, NamesAnOverflowOfTheTextbookFormula) {
  const auto to_f32 = [](double x) -> double {
    return x > 3.4e38 ? INFINITY : static_cast<float>(x);
  };
  const Diagnosis single = diagnose({.scale_base = 1, .round_factor = to_f32}, {.scale_base = 1});
  EXPECT_THAT(single, Names("overflow", "overflows float32 near token 70"));
  EXPECT_EQ(single.first->token, 71);
  EXPECT_THAT(diagnose({.scale_base = 1, .round_factor = to_f32}),
              Names("overflow", "no scale base"));
  EXPECT_THAT(diagnose({.scale_base = 4, .round_factor = to_f16}, {.scale_base = 4}),
              Names("overflow", "overflows float16 near token 35"));
}

TEST(Diagnosis, NamesAnOverflowInTheMaskedFuture) {
  const Case inputs = make_case({.tensors = {{"log_decay", -1.0}}});
  Floats output =
      Port{.gamma = [](double) { return std::exp(-1); }, .scale_base = INFINITY}.run(inputs);
  for (Index row = 0; row < kHeads * kTokens; ++row) {
    output[row * kValueDim] += 0 * std::exp(static_cast<float>(kTokens - 1 - row % kTokens));
  }
  EXPECT_THAT(diagnose(inputs, output), Names("overflow", "Mask the exponent"));
}

TEST(Diagnosis, SeesAMistakeThroughSixteenBitRounding) {
  const Case inputs = make_case();
  const Floats output = Port{.pairs_halves = true, .round_output = to_bf16}.run(inputs);
  EXPECT_EQ(diagnose(inputs, output).cause, "pair_layout");
  EXPECT_EQ(diagnose(inputs, output, DType::bf16).cause, "pair_layout");
  EXPECT_EQ(diagnose(inputs, Port().run(inputs), DType::bf16).cause, "none");
}

TEST(Diagnosis, FindsASlightMistakeInsideALooseTolerance) {
  const Case inputs = make_case({.dtype = DType::bf16});
  const Diagnosis found = diagnose(inputs, Port{.scale_base = 500}.run(inputs), DType::f32);
  EXPECT_THAT(found, Names("scale_base", "is 500,"));
  EXPECT_EQ(found.first, (Place{0, 0, 1}));
}

TEST(Diagnosis, ALoudHeadDoesNotExcuseAQuietOne) {
  Case inputs = make_case();
  Floats values = inputs.v.floats();
  for (Index i = 0; i < kTokens * kValueDim; ++i) values[i] *= 1e6F;
  inputs.v = make_tensor("v", inputs.v.dims, values);
  Floats output = Port().run(inputs);
  output.back() = 0;
  EXPECT_EQ(diagnose(inputs, output).first, (Place{0, 2, kTokens - 1}));
}

TEST(Diagnosis, NamesNoOverflowThatWouldLoseOtherRows) {
  const Case inputs = make_case({.scale_base = 4});
  Floats output = Port{.scale_base = 4}.run(inputs);
  output[0] = NAN;
  EXPECT_EQ(diagnose(inputs, output).cause, "unknown");
  EXPECT_EQ(diagnose(make_case(), Floats(output.size(), NAN)).cause, "unknown");
}

TEST(Diagnosis, FailsNonsenseEvenWhereRoundingIsLarge) {
  const Case inputs = make_case({.op = Operator::attention, .scale = 1e6});
  EXPECT_EQ(diagnose(inputs, Floats(kHeads * kTokens * kValueDim, 12345)).cause, "unknown");
}

TEST(Diagnosis, NamesNoCauseThatDoesNotReproduceTheNumbers) {
  const Case inputs = make_case();
  for (const float change : {1e-2F, 5.0F, NAN}) {
    Floats output = Port().run(inputs);
    output[(2 * kTokens + 41) * kValueDim + 3] += change;
    const Diagnosis found = diagnose(inputs, output);
    EXPECT_EQ(found.cause, "unknown") << found.explanation;
    EXPECT_EQ(found.first, (Place{0, 2, 41}));
  }
  EXPECT_THAT(diagnose(inputs, Floats(kHeads * kTokens * kValueDim)), Names("unknown", "zeros"));
  Floats noisy = Port().run(inputs);
  const Floats noise = normal(std::ssize(noisy), 1);
  for (std::size_t i = 0; i < noisy.size(); ++i) noisy[i] *= 1 + 2e-3F * noise[i];
  EXPECT_EQ(diagnose(inputs, noisy).cause, "unknown");

  Floats almost = Port{.pairs_halves = true}.run(inputs);
  almost.back() += 0.1F;
  EXPECT_EQ(diagnose(inputs, almost).cause, "unknown");
  EXPECT_THAT(diagnose({.reweigh = [](Doubles& weights,
                                      double) { Port::divide(weights, weights.size()); }}),
              Names("unknown", "a factor of its own"));
}

TEST(Diagnosis, NamesMistakesInAFinalStateAlone) {
  Case inputs = detail::random_case({{2, 4, 4}, 1, 20});
  const Floats right =
      detail::run_case(*detail::make_cpu_runner({}), inputs, Form::chunkwise).state;
  const auto cause_of = [&](const std::function<float(Index)>& entry) {
    Floats state(right.size());
    for (Index i = 0; i < std::ssize(state); ++i) state[i] = entry(i);
    inputs.expected_state = make_tensor("", inputs.state_dims(), state);
    return check_quickly(inputs).diagnosis.value();
  };
  EXPECT_EQ(cause_of([&](Index i) { return right[i] / 2; }).cause, "scale");
  EXPECT_EQ(cause_of([&](Index i) { return right[i / 16 * 16 + i % 4 * 4 + i / 4 % 4]; }).cause,
            "state_layout");
  Case halves = inputs;
  halves.spec.layout = PairLayout::half;
  const Floats other =
      detail::run_case(*detail::make_cpu_runner({}), halves, Form::chunkwise).state;
  EXPECT_EQ(cause_of([&](Index i) { return other[i]; }).cause, "pair_layout");
  const Diagnosis unknown = cause_of([&](Index i) { return i == 20 ? 0 : right[i]; });
  EXPECT_EQ(unknown.first, (Place{0, 1, 19}));
  EXPECT_THAT(unknown.explanation, HasSubstr("No usual mistake"));
}

}  // namespace
}  // namespace retain::test
