#include "check/check.hpp"

#include <algorithm>
#include <cmath>

#include "check/case_run.hpp"
#include "support/files.hpp"

namespace retain::test {
namespace {

using detail::Case;
using detail::CaseOptions;

using Golden = PathTest;
RETAIN_IN_EVERY_FORM(Golden);

constexpr double kGoldenTolerance = 2e-5;

fs::path a_case() { return test_data() / "golden/ops/ret_fla_gla_pairs_state.safetensors"; }

std::vector<std::string> failures(const Case& inputs) {
  Context context;
  std::vector<std::string> names;
  for (const detail::Check& check : detail::check(context, inputs)) {
    if (!check.passed()) names.push_back(check.name);
  }
  return names;
}

Case load_changed(const std::function<void(TensorFile&)>& change, const CaseOptions& options = {}) {
  const ScratchFolder folder;
  TensorFile file = TensorFile::load(a_case());
  change(file);
  write_tensors(file, folder / "case");
  return Case::load(folder / "case", options);
}

TEST_P(Golden, EveryRetentionCaseMatches) {
  int cases = 0;
  for (const fs::path& path : fs::directory_iterator(golden() / "ops")) {
    if (!path.filename().native().starts_with("ret_")) continue;
    const Case inputs = Case::load(path);
    for (const Index feed : {0, 1, 37}) {
      detail::CaseRun run(inputs);
      run.run(context, form(), feed);
      EXPECT_LE(peak_error(run.output(), inputs.expected.value().doubles()), kGoldenTolerance)
          << path;
      if (!inputs.expected_state) continue;
      EXPECT_LE(peak_error(run.final_state(), inputs.expected_state->doubles()), kGoldenTolerance)
          << path;
    }
    ++cases;
  }
  EXPECT_GE(cases, 15);
}

TEST(Check, PassesARightCaseAndFailsAWrongOne) {
  EXPECT_THAT(failures(Case::load(a_case())), testing::IsEmpty());
  EXPECT_THAT(failures(Case::load(a_case(), {.dtype = DType::bf16})), testing::IsEmpty());
  EXPECT_THAT(failures(Case::load(a_case(), {.scale = 1})),
              testing::ElementsAre("expected.output"));
  EXPECT_THAT(failures(Case::load(a_case(), {.layout = PairLayout::half})),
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
  Case inputs = Case::random({.shape = {1, 4, 4}, .tokens = 20});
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
  EXPECT_THAT(failures(with_input(710, 710, 1, {.preset = detail::Preset::rope})),
              testing::IsEmpty());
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

TEST(CaseFile, TablesBroadcastAsInNumPy) {
  const auto log_decay_from = [](const detail::Dims& dims, const Floats& values) {
    return Case::load(a_case(),
                      {.tensors = {{"log_decay", make_tensor("log_decay", dims, values)}}})
        .op.spec()
        .log_decay;
  };
  EXPECT_THAT(log_decay_from({}, {-1}), testing::Each(-1));
  EXPECT_THAT(log_decay_from({3, 1}, {-1, -2, -3}),
              testing::ElementsAreArray({-1, -1, -1, -1, -2, -2, -2, -2, -3, -3, -3, -3}));
  EXPECT_THAT(log_decay_from({4}, {-1, -2, -3, -4}),
              testing::ElementsAreArray({-1, -2, -3, -4, -1, -2, -3, -4, -1, -2, -3, -4}));
  EXPECT_TRUE(refuses([&] { log_decay_from({3}, {-1, -2, -3}); }, "one value per head is [3, 1]"));
}

TEST(CaseFile, NeedsOnlyItsInputsAndDefaultsToXposRetention) {
  const Case bare = load_changed([](TensorFile& file) {
    file.metadata.clear();
    std::erase_if(file.tensors, [](const auto& entry) { return entry.first.size() > 1; });
  });
  EXPECT_EQ(bare.op.spec(), Retention(Spec::xpos_retention({3, 8, 12})).spec());
  EXPECT_EQ(Case::load(a_case(), {.preset = detail::Preset::rope}).op.spec().log_decay,
            std::vector<double>(12));
}

TEST(CaseFile, RefusesByNameWhatMakesNoSense) {
  const auto refuses_change = [](void (*change)(TensorFile&), const std::string& part) {
    return refuses([&] { load_changed(change); }, part);
  };
  EXPECT_TRUE(refuses_change([](TensorFile& f) { f.tensors.erase("k"); }, "has no tensor k"));
  EXPECT_TRUE(
      refuses_change([](TensorFile& f) { f.tensors["k"] = f.at("v"); }, "k is [1, 3, 130, 12]"));
  EXPECT_TRUE(refuses_change(
      [](TensorFile& f) {
        f.tensors["q"].dims = {3, 130, 8};
      },
      "[streams, heads, tokens, channels]"));
  EXPECT_TRUE(refuses_change([](TensorFile& f) { f.tensors["v"].type = "I32"; }, "v is I32"));
  EXPECT_TRUE(refuses_change(
      [](TensorFile& f) {
        f.tensors["initial_state"].dims = {1, 3, 12, 8};
      },
      "must be [1, 3, 8, 12]"));
  EXPECT_TRUE(refuses_change([](TensorFile& f) { f.metadata["rotary_dim"] = "3"; },
                             "rotary_dim must be even"));
  EXPECT_TRUE(refuses_change([](TensorFile& f) { f.metadata["scale"] = "0,5"; }, "scale is '0,5'"));
  EXPECT_TRUE(
      refuses_change([](TensorFile& f) { f.metadata["layout"] = "neox"; }, "layout is 'neox'"));
  EXPECT_TRUE(
      refuses_change([](TensorFile& f) { f.metadata["mask"] = "window"; }, "always causal"));
  EXPECT_TRUE(
      refuses_change([](TensorFile& f) { f.metadata["op"] = "attention"; }, "only retention"));
}

}  // namespace
}  // namespace retain::test
