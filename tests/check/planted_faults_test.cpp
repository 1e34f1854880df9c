// Plants faults in our own operators, to see that each check can fail.
#include <algorithm>
#include <cmath>
#include <set>

#include "base/names.hpp"
#include "support/cases.hpp"

namespace retain::test {
namespace {

using detail::CaseRun;
using detail::Runner;

/// What a run has been asked to do.
struct UndoLog {
  const Case& inputs;
  std::set<Form> forms = {};
  Index calls = 0;

  bool is(Form form) const { return !inputs.attention && forms == std::set{form}; }
};

struct Fault {
  std::function<void(Case&)> on_inputs = [](Case&) {};
  std::function<void(const UndoLog&, Floats&)> on_output = [](const UndoLog&, Floats&) {};
  std::function<void(const UndoLog&, Floats&)> on_state = [](const UndoLog&, Floats&) {};
};

class FaultyRun : public CaseRun {
 public:
  FaultyRun(Runner& real, Case inputs, const Fault& fault)
      : CaseRun(inputs), inputs_(std::move(inputs)), fault_(fault) {
    fault.on_inputs(inputs_);
    real_ = real.start(inputs_);
  }

  void advance(Index first, Index count, Form form) override {
    history_.forms.insert(form);
    ++history_.calls;
    real_->advance(first, count, form);
  }
  Floats output() override { return spoil(fault_.on_output, real_->output()); }
  Floats final_state() override { return spoil(fault_.on_state, real_->final_state()); }

 private:
  Floats spoil(const std::function<void(const UndoLog&, Floats&)>& change, Floats values) const {
    change(history_, values);
    return values;
  }

  Case inputs_;
  UndoLog history_ = {inputs_};
  const Fault& fault_;
  std::unique_ptr<CaseRun> real_;
};

class FaultyRunner : public Runner {
 public:
  explicit FaultyRunner(Fault fault) : fault_(std::move(fault)) {}

  std::string name() const override { return "faulty"; }
  std::string describe() const override { return name(); }
  bool rounds_operands(const Case&) const override { return false; }
  std::unique_ptr<CaseRun> start(const Case& inputs) override {
    return std::make_unique<FaultyRun>(*real_, inputs, fault_);
  }

 private:
  Fault fault_;
  std::unique_ptr<Runner> real_ = detail::make_cpu_runner({});
};

std::vector<std::string> failures_with(const Fault& fault, const CaseOptions& options = {},
                                       bool is_main = true) {
  detail::Runners runners({.backend = Backend::cpu, .threads = 1});
  runners.others.clear();
  (is_main ? runners.main : runners.others.emplace_back()) = std::make_unique<FaultyRunner>(fault);
  const Report report = check_case(detail::random_case({{2, 8, 4}, 1, 90}, options), runners);
  EXPECT_EQ(report.diagnosis.has_value(), !report.passed());
  return names_with(report, Verdict::fail);
}

/// Puts results off by 1e-4 when `applies`.
auto nudge(const std::function<bool(const UndoLog&)>& applies) {
  return [applies](const UndoLog& history, Floats& values) {
    for (float& value : values) value *= applies(history) ? 1.0001F : 1;
  };
}

using testing::Contains;
using testing::ElementsAre;
using testing::IsSupersetOf;

TEST(PlantedFault, NoneFailsNothing) { EXPECT_THAT(failures_with({}), testing::IsEmpty()); }

TEST(PlantedFault, InOneFormsOutputOrState) {
  for (const auto& [label, form] : detail::kForms) {
    const std::string name(label);
    const auto fault = nudge([form = form](const UndoLog& history) { return history.is(form); });
    EXPECT_THAT(failures_with({.on_output = fault}),
                IsSupersetOf({name + ".output", name == "parallel"
                                                    ? "chunkwise.vs_parallel"
                                                    : std::string("recurrent.vs_chunkwise")}));
    EXPECT_THAT(failures_with({.on_state = fault}), Contains(name + ".state"));
    EXPECT_THAT(failures_with({.on_state = fault}, {}, false), ElementsAre("faulty." + name));
  }
}

TEST(PlantedFault, WhereAStreamIsCut) {
  const auto when_cut = [](const UndoLog& history) {
    return history.calls > 1 && history.forms.size() == 1;
  };
  EXPECT_THAT(failures_with({.on_output = nudge(when_cut)}),
              ElementsAre("parallel.any_split", "chunkwise.any_split", "recurrent.any_split"));
  const Fault last_bit = {.on_output = [&](const UndoLog& history, Floats& output) {
    if (when_cut(history)) output.back() = std::nextafter(output.back(), INFINITY);
  }};
  EXPECT_THAT(failures_with(last_bit), ElementsAre("chunkwise.any_split"));
  EXPECT_THAT(failures_with(last_bit, {.op = Operator::attention}),
              ElementsAre("attention.any_split"));
}

TEST(PlantedFault, WhereTheFormChanges) {
  EXPECT_THAT(
      failures_with({.on_output = nudge([](const UndoLog& run) { return run.forms.size() > 1; })}),
      ElementsAre("forms.handover"));
}

TEST(PlantedFault, ThatMultipliesTheFutureByZero) {
  const Fault leak = {.on_output = [](const UndoLog& history, Floats& output) {
    output[0] += 0 * history.inputs.v.floats().back();
  }};
  EXPECT_THAT(failures_with(leak),
              ElementsAre("parallel.causality", "chunkwise.causality", "recurrent.causality"));
  EXPECT_THAT(failures_with(leak, {.op = Operator::attention}), ElementsAre("attention.causality"));
}

TEST(PlantedFault, InAttentionsScores) {
  const auto scale_by = [](double factor) {
    return Fault{.on_inputs = [factor](Case& inputs) {
      if (inputs.attention) *inputs.spec.scale *= factor;
    }};
  };
  EXPECT_THAT(failures_with(scale_by(1.0001)),
              IsSupersetOf({"softmax.scores", "softmax.restored"}));
  EXPECT_THAT(failures_with(scale_by(1.05)), Contains("softmax.first_order"));
  EXPECT_THAT(failures_with(scale_by(1.0001), {.op = Operator::attention}),
              Contains("attention.output"));
}

TEST(PlantedFault, ThatDependsOnThePosition) {
  EXPECT_THAT(failures_with(
                  {.on_output = nudge([](const UndoLog& run) { return run.inputs.position > 0; })}),
              ElementsAre("position.offsets_only"));
}

TEST(PlantedFault, ThatLeavesSomeDecayInRope) {
  const Fault fault = {
      .on_inputs = [](Case& inputs) { std::ranges::replace(inputs.spec.log_decay, 0.0, -1e-5); }};
  EXPECT_THAT(failures_with(fault), ElementsAre("position.rope"));
}

TEST(PlantedFault, InTheBlockwiseMask) {
  for (const Index change : {-1, 1}) {
    const Fault fault = {.on_inputs = [change](Case& inputs) {
      if (inputs.attention && inputs.attention->block > 0) inputs.attention->block += change;
    }};
    EXPECT_THAT(failures_with(fault), ElementsAre("mask.blockwise_local"));
  }
}

TEST(PlantedFault, InTheKeptTokens) {
  const CaseOptions kept = {
      .op = Operator::attention, .mask = Mask::window, .block = 20, .keep = 4};
  const auto keep_more = [](Index change) {
    return Fault{.on_inputs = [change](Case& inputs) {
      if (inputs.attention && inputs.attention->keep > 0) inputs.attention->keep += change;
    }};
  };
  EXPECT_THAT(failures_with(keep_more(0), kept), testing::IsEmpty());
  EXPECT_THAT(failures_with(keep_more(-1), kept),
              IsSupersetOf({"attention.output", "mask.kept_causal", "mask.kept_closes_up"}));
  EXPECT_THAT(failures_with(keep_more(1), kept), Contains("mask.kept_closes_up"));
}

}  // namespace
}  // namespace retain::test
