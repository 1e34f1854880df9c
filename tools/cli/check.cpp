#include "check/check.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "options.hpp"
#include "terminal.hpp"

namespace retain::cli {
namespace {

const detail::RandomCase kDefaults = {
    .shape = {.heads = 4, .key_dim = 64, .value_dim = 64}, .streams = 2, .tokens = 500};

const char* status_of(const detail::Check& check) { return check.passed() ? "pass" : "fail"; }

std::string format_json(const std::vector<detail::Check>& checks, bool passed,
                        const Context& context) {
  nlohmann::ordered_json report = {{"passed", passed}, {"code_path", context.code_path()}};
  for (const detail::Check& check : checks) {
    report["checks"].push_back({{"name", check.name},
                                {"status", status_of(check)},
                                {"error", check.error},
                                {"tolerance", check.tolerance}});
  }
  return report.dump() + "\n";
}

std::string format_text(const std::vector<detail::Check>& checks, Index failures) {
  std::vector<std::vector<std::string>> rows = {
      {"check", "against", "error", "tolerance", "status"}};
  for (const detail::Check& check : checks) {
    rows.push_back({check.name, check.against, format_error(check.error),
                    format_error(check.tolerance),
                    colour_verdict(status_of(check), check.passed())});
  }
  const std::string verdict = failures == 0
                                  ? concat("All ", checks.size(), " checks pass.")
                                  : concat(failures, " of ", checks.size(), " checks failed.");
  return concat(format_table(rows), "\n", colour_verdict(verdict, failures == 0), "\n");
}

struct CheckForms {
  std::optional<std::string> case_path;
  bool as_json = false;
  RandomFlags random;
  CaseFlags overrides;
  RunFlags run;

  ExitStatus operator()() const {
    require(!case_path || !random.any(),
            "a case file has its own shape; the flags for random input do not go with it");
    Context context = run.make_context();
    std::optional<Progress> progress(std::in_place, "checking");
    const auto inputs = case_path
                            ? detail::Case::load(*case_path, overrides.load())
                            : detail::Case::random(random.request(kDefaults), overrides.load());
    const auto checks =
        detail::check(context, inputs, {.form = run.form, .feed = run.feed.value_or(0)});
    progress.reset();

    const Index failures =
        std::ssize(checks) - std::ranges::count_if(checks, &detail::Check::passed);
    print(as_json ? format_json(checks, failures == 0, context)
                  : concat(describe(inputs), "; ", describe(context), "\n\n",
                           format_text(checks, failures)));
    if (case_path && !inputs.expected && !as_json) {
      print("The case has no tensor named expected, so no output of yours was judged.\n");
    }
    return failures == 0 ? ExitStatus::success : ExitStatus::check_failed;
  }
};

}  // namespace

void add_check(Command program) {
  Command command = program.subcommand(
      "check", "Hold the three forms to the float64 reference and to each other");
  auto& args = command.action<CheckForms>();
  command.text("CASE", "", args.case_path,
               "A safetensors file with q, k and v (default: random input)");
  command.flag("--json", args.as_json, "Print the result as JSON");
  args.random.add_to(command, kDefaults);
  args.overrides.add_operator_flags(command);
  args.overrides.add_tensor_flag(command, "expected", "A safetensors file with an output to judge");
  args.overrides.add_tensor_flag(command, "expected_state",
                                 "A safetensors file with a final state to judge");
  args.run.add_to(command);
}

}  // namespace retain::cli
