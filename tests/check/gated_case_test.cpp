#include <algorithm>
#include <cmath>

#include "support/cases.hpp"

namespace retain::test {
namespace {

using testing::HasSubstr;

const Shape kGrouped = {.heads = 4, .key_dim = 8, .value_dim = 6, .qk_heads = 2};
constexpr Index kGatedTokens = 40;

Case gated_case(Gate gate, bool delta_rule, const CaseOptions& options = {}) {
  return detail::random_case({kGrouped, 2, kGatedTokens, 0, gate, delta_rule}, options);
}

/// A file of Gated DeltaNet, after a change.
Case load_gated(const std::function<void(TensorFile&)>& change, const CaseOptions& options = {}) {
  const Case inputs = gated_case(Gate::head, true);
  const auto replace_all = [&](TensorFile& file) {
    file.metadata.clear();
    file.tensors = {{"q", inputs.q},
                    {"k", inputs.k},
                    {"v", inputs.v},
                    {"g", *inputs.g},
                    {"beta", *inputs.beta}};
    for (const char* name : {"g", "beta"}) file.tensors[name].dims.pop_back();
    change(file);
  };
  return load_changed(replace_all, options);
}

std::function<void(TensorFile&)> with_value(const char* name, float value) {
  return [=](TensorFile& file) {
    Floats values = file.at(name).floats();
    values[(4 + 2) * kGatedTokens + 7] = value;
    file.tensors[name] = make_tensor(name, file.at(name).dims, values);
  };
}

TEST(GatedCase, PassesEveryCheckThatApplies) {
  for (const Gate gate : {Gate::none, Gate::head, Gate::channel}) {
    for (const bool delta_rule : {false, true}) {
      const Report report = check_quickly(gated_case(gate, delta_rule, {.preset = Preset::retnet}));
      EXPECT_TRUE(report.passed()) << report.text();
      const auto scores = std::ranges::find(report.checks, "softmax.scores", &Check::name);
      EXPECT_EQ(scores->status, gate == Gate::none && !delta_rule ? Verdict::pass : Verdict::skip);
      EXPECT_THAT(names_with(report, gate == Gate::channel ? Verdict::skip : Verdict::pass),
                  testing::Contains("position.offsets_only"));
    }
  }
}

TEST(GatedCase, HasNoTablesUnlessItNamesThem) {
  const auto unchanged = [](TensorFile&) {};
  EXPECT_EQ(load_gated(unchanged).spec, Retention(Spec::gated(kGrouped, Gate::head, true)).spec());
  EXPECT_TRUE(load_gated(unchanged, {.preset = Preset::rope}).turns());
  const Case decaying = load_gated(unchanged, {.tensors = {{"log_decay", -1.0}, {"beta", 2.0}}});
  EXPECT_FALSE(decaying.turns());
  EXPECT_THAT(decaying.spec.log_decay, testing::Each(-1));
  EXPECT_THAT(decaying.beta->floats(), testing::Each(2));
}

TEST(GatedCase, RefusesGatesOutOfRangeByNameAndPlace) {
  const auto refuses_change = [](const auto& change, const std::string& part) {
    return refuses([&] { load_gated(change); }, part);
  };
  EXPECT_TRUE(refuses_change(with_value("g", 0.5F), "g is 0.5 at [1, 2, 7] (stream, head, token)"));
  EXPECT_TRUE(refuses_change(with_value("g", NAN), "g is nan at [1, 2, 7]"));
  for (const float beta : {-0.25F, 2.5F, NAN}) {
    EXPECT_TRUE(refuses_change(with_value("beta", beta), "token), but must be from 0 to 2"));
  }
  EXPECT_TRUE(refuses_change([](TensorFile& f) { f.tensors["g"] = f.at("beta"); }, "give log(g)"));
  EXPECT_TRUE(refuses_change([](TensorFile& f) { f.tensors["g"] = f.at("v"); }, "[2, 4, 40, 8]"));
  EXPECT_TRUE(refuses_change([](TensorFile& f) { f.metadata["op"] = "attention"; }, "no gates"));
  EXPECT_TRUE(refuses_change([](TensorFile& f) { f.metadata["qk_norm"] = "rms"; }, "none or l2"));
  EXPECT_TRUE(check_quickly(load_gated(with_value("g", -INFINITY))).passed());
}

TEST(GatedCase, TakesItsGatesFromViews) {
  const Case inputs = gated_case(Gate::channel, true);
  CheckInput input = {Case::view(inputs.q, 1), Case::view(inputs.k, 1), Case::view(inputs.v, 1)};
  const Retention op(inputs.spec);
  EXPECT_TRUE(refuses([&] { check(op, input); }, "g is"));
  input.gates = inputs.gates(1);
  EXPECT_TRUE(refuses([&] { check(Retention(Spec::rope(kGrouped)), input); }, "does not ask"));
  EXPECT_TRUE(check(op, input, {.backend = Backend::cpu}).passed());
}

TEST(GatedCase, ADiagnosisReportsItsProgressAndItsTable) {
  Case inputs = gated_case(Gate::head, false);
  Case other = inputs;
  other.g = change_tokens(*inputs.g, 0, kGatedTokens, 0.3F);
  other.spec.scale = 0.9;
  inputs.expected =
      make_tensor("", inputs.output_dims(),
                  run_case(*detail::make_cpu_runner({}), other, Form::chunkwise).output);
  std::vector<double> shares;
  const Report report =
      check_quickly(inputs, {.on_diagnosis = [&](double share) { shares.push_back(share); }});
  EXPECT_THAT(report.diagnosis->causes, testing::ElementsAre("gate", "scale"));
  EXPECT_THAT(report.text(), testing::ContainsRegex("g_factor.3. +1 +0.3\nscale +0.353553 +0.9\n"));
  EXPECT_THAT(report.html(), HasSubstr("g_factor[3]"));
  ASSERT_GT(shares.size(), 2);
  EXPECT_TRUE(std::ranges::is_sorted(shares));
  EXPECT_EQ(shares.front(), 0);
  EXPECT_EQ(shares.back(), 1);
}

}  // namespace
}  // namespace retain::test
