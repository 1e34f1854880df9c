#include <algorithm>
#include <cmath>

#include "support/cases.hpp"

namespace retain::test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

using Golden = PathTest;
RETAIN_IN_EVERY_FORM(Golden);

constexpr double kGoldenTolerance = 2e-5;

TEST_P(Golden, EveryOperatorCaseMatches) {
  const auto runner = detail::make_cpu_runner({.code_path = std::string(context.code_path())});
  std::map<bool, int> cases;
  for (const fs::path& path : fs::directory_iterator(golden() / "ops")) {
    const Case inputs = load_case(path);
    for (const Index feed : {0, 1, 37}) {
      const auto [output, state] = detail::run_case(*runner, inputs, form(), feed);
      EXPECT_LE(peak_error(output, inputs.expected.value().doubles()), kGoldenTolerance) << path;
      if (!inputs.expected_state) continue;
      EXPECT_LE(peak_error(state, inputs.expected_state->doubles()), kGoldenTolerance) << path;
    }
    ++cases[inputs.attention.has_value()];
  }
  EXPECT_GE(cases[false], 15);
  EXPECT_GE(cases[true], 11);
}

TEST(GoldenCheck, PassesEveryCase) {
  for (const fs::path& path : fs::directory_iterator(golden() / "ops")) {
    const Report report = check_quickly(load_case(path));
    EXPECT_THAT(names_with(report, Verdict::fail), IsEmpty()) << path;
    EXPECT_THAT(names_with(report, Verdict::pass), Contains("expected.output")) << path;
  }
}

TEST(Check, PassesARightCaseAndFailsAWrongOne) {
  EXPECT_THAT(failures(load_case(a_case())), testing::IsEmpty());
  EXPECT_THAT(failures(load_case(a_case(), {.dtype = DType::bf16})), testing::IsEmpty());
  EXPECT_THAT(failures(load_case(a_case(), {.scale = 1})), testing::ElementsAre("expected.output"));
  EXPECT_THAT(failures(load_case(a_case(), {.layout = PairLayout::half})),
              testing::ElementsAre("expected.output", "expected.state"));
}

TEST(Check, FailsOnOneNaNInTheExpectedOutput) {
  const Case inputs = load_changed([](TensorFile& file) {
    Floats values = file.at("expected").floats();
    values[100] = NAN;
    file.tensors["expected"] = make_tensor("", file.at("expected").dims, values);
  });
  EXPECT_THAT(failures(inputs), testing::ElementsAre("expected.output"));
}

TEST(Check, FailsEachFormWhereFloat32Overflows) {
  Case inputs = detail::random_case({.shape = {1, 4, 4}, .tokens = 20});
  inputs.k = inputs.v = make_tensor("", inputs.k.dims, Floats(80, 1e30F));
  EXPECT_THAT(failures(inputs),
              testing::IsSupersetOf({"parallel.output", "parallel.state", "chunkwise.output",
                                     "chunkwise.state", "recurrent.output", "recurrent.state",
                                     "recurrent.vs_chunkwise"}));
  inputs.v = make_tensor("v", inputs.v.dims, Floats(80, NAN));
  EXPECT_TRUE(refuses([&] { failures(inputs); }, "v is nan at [0, 0, 0, 0]"));
  inputs.v = inputs.q;
  inputs.initial_state = Floats(16);
  inputs.initial_state[6] = INFINITY;
  EXPECT_TRUE(refuses([&] { failures(inputs); }, "initial_state is inf at [0, 0, 1, 2]"));
}

TEST(Check, DoesNotBlameTheFormsWhereTheResultCancelsOrFadesAway) {
  const auto with_input = [](Index tokens, Index loud_tokens, float size,
                             const CaseOptions& options) {
    Floats values(tokens * 2);
    std::fill_n(values.begin(), loud_tokens * 2, size);
    const Tensor input = make_tensor("", {1, 1, tokens, 2}, values);
    return load_changed(
        [&](TensorFile& file) {
          file.tensors = {{"q", input}, {"k", input}, {"v", input}};
        },
        options);
  };
  // 710 radians are 113 turns, so the keys sum to almost nothing.
  EXPECT_THAT(failures(with_input(710, 710, 1, {.preset = Preset::rope})), testing::IsEmpty());
  EXPECT_THAT(failures(with_input(4096, 1, 1, {})), testing::IsEmpty());
  EXPECT_THAT(failures(with_input(100, 100, 1e-13F, {})), testing::IsEmpty());
}

TEST(Check, SeesAnExpectedOutputThatIsSlightlyOff) {
  const Case inputs = load_changed([](TensorFile& file) {
    Floats values = file.at("expected").floats();
    for (float& value : values) value *= 1.00003F;
    file.tensors["expected"] = make_tensor("", file.at("expected").dims, values);
  });
  EXPECT_THAT(failures(inputs), testing::ElementsAre("expected.output"));
}

TEST(Check, PassesOnAwkwardShapesAndTables) {
  for (CaseOptions options : std::vector<CaseOptions>{{.scale_base = 1, .dtype = DType::f16},
                                                      {.layout = PairLayout::half, .rotary_dim = 2},
                                                      {.scale = 0},
                                                      {.scale = 1e-40},
                                                      {.scale = 30},
                                                      {.position = ~std::uint64_t{0} - 50},
                                                      {.tensors = {{"log_decay", -HUGE_VAL}}}}) {
    for (const auto op : {Operator::retention, Operator::attention}) {
      options.op = op;
      for (const Index tokens : {1, 2, 3, 7, 100}) {
        EXPECT_THAT(failures(detail::random_case({{4, 6, 1, 2}, 1, tokens}, options)), IsEmpty())
            << tokens;
      }
    }
  }
}

TEST(Check, TheFirstOrderLimitHoldsWhereTheSecondOrderCancels) {
  for (std::uint64_t seed = 0; seed < 70; ++seed) {
    EXPECT_THAT(failures(detail::random_case({{1, 2, 1}, 1, 3, seed})), IsEmpty()) << seed;
  }
}

TEST(Check, SkipsWhatCannotRun) {
  const Report report = check(Retention(Spec::xpos({1, 4, 4})), RandomCheckInput{.tokens = 1});
  EXPECT_THAT(names_with(report, Verdict::skip),
              testing::IsSupersetOf({"forms.handover", "chunkwise.causality", "softmax.scores"}));
  for (const CodePath& path : code_paths()) {
    const std::string name(path.name);
    if (!path.supported) {
      EXPECT_THAT(names_with(report, Verdict::skip), Contains(name));
    } else if (path.name != Context().code_path()) {
      EXPECT_THAT(names_with(report, Verdict::pass), Contains(name + ".recurrent"));
    }
  }
  EXPECT_TRUE(report.passed());
  EXPECT_FALSE(report.diagnosis);
}

TEST(Check, SamplesLongStreamsAndSaysSo) {
  const Case retention = detail::random_case({{1, 2, 1}, 1, 5000});
  EXPECT_THAT(check_quickly(retention).notes, Contains(HasSubstr("sampled rows")));

  Case attention = detail::random_case(
      {{1, 2, 2}, 1, 40'000}, {.op = Operator::attention, .mask = Mask::window, .block = 9});
  const std::vector<Index> rows = detail::affordable_rows(attention);
  EXPECT_EQ(rows.back(), 39'999);
  const Index unsampled =
      *std::ranges::adjacent_find(rows, [](Index a, Index b) { return b > a + 1; }) + 1;
  Floats output = detail::run_case(*detail::make_cpu_runner({}), attention, Form::chunkwise).output;
  output[2 * unsampled] += 1;
  attention.expected = make_tensor("", attention.output_dims(), output);
  const Report report = check_quickly(attention);
  EXPECT_THAT(report.notes, Contains(HasSubstr("reference was computed for sampled rows")));
  EXPECT_THAT(names_with(report, Verdict::fail), testing::ElementsAre("expected.output"));
  EXPECT_EQ(report.diagnosis->first->token, unsampled);
}

TEST(Check, JudgesACallersStridedViews) {
  Problem problem(Spec::xpos_retention({2, 8, 4}), 50);
  problem.randomize_initial_matrix();
  problem.position = 1000;
  Context context;
  Outcome outcome = problem.run(context, Form::recurrent);
  State unused(problem.op);
  const RetentionItem views = problem.item(unused, outcome.output, 0, 50);
  const Floats tokens_first =
      swap_middle_axes(make_tensor("", {1, 2, 50, 4}, outcome.output)).floats();
  CheckInput sample = {views.q,
                       views.k,
                       views.v,
                       1000,
                       problem.initial_matrix,
                       View(tokens_first.data(), {2, 50, 4}, Strides::tokens_first({2, 50, 4})),
                       outcome.matrix};
  EXPECT_THAT(names_with(check(problem.op, sample), Verdict::pass),
              testing::IsSupersetOf({"expected.output", "expected.state"}));
  sample.position = 0;
  EXPECT_FALSE(check(problem.op, sample).passed());
  EXPECT_TRUE(refuses([&] { check(Attention(problem.op.spec()), sample); }, "no initial_state"));
  sample.k = sample.v;
  EXPECT_TRUE(refuses([&] { check(problem.op, sample); }, "k is [2, 50, 4]"));
}

TEST(Check, GoesThroughAModelLayerByLayer) {
  const Model model = Model::load(test_data() / "golden/models/fla_default");
  const std::vector<Token> tokens = {1, 5, 9, 2, 7, 7, 3, 0, 4, 8, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  const Report report = check(model, tokens, {.threads = 1});
  EXPECT_TRUE(report.passed());
  EXPECT_THAT(names_with(report, Verdict::pass),
              testing::IsSupersetOf({"layer.0.parallel", "layer.1.recurrent", "logits.parallel",
                                     "logits.any_split", "softmax.restored"}));
  EXPECT_TRUE(refuses([&] { check(model, std::vector<Token>{-1}); }, "vocabulary"));
}

}  // namespace
}  // namespace retain::test
