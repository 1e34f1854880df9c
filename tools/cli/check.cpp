#include <algorithm>
#include <random>
#include <sstream>

#include "base/files/file.hpp"
#include "base/strings/utf8.hpp"
#include "check/checks.hpp"
#include "check/report/format.hpp"
#include "check/report/pictures.hpp"
#include "options.hpp"
#include "retain/tokenizer.hpp"
#include "terminal.hpp"
#include "text_input.hpp"

namespace retain::cli {
namespace {

const detail::RandomCase kCheckedByDefault = {
    .shape = {.heads = 4, .key_dim = 64, .value_dim = 64}, .streams = 2, .tokens = 500};
constexpr Index kModelTokens = 200;
constexpr std::size_t kLineWidth = 100;

/// Breaks at spaces.
std::string wrap(std::string text) {
  for (std::size_t start = 0; text.size() - start > kLineWidth;) {
    const std::size_t space = text.rfind(' ', start + kLineWidth);
    if (space == std::string::npos || space < start) break;
    text[space] = '\n';
    start = space + 1;
  }
  return text + "\n";
}

std::string format_checks(std::vector<Check> checks, bool of_user) {
  std::erase_if(checks, [&](const Check& check) { return detail::is_users(check) != of_user; });
  if (checks.empty()) return "";
  std::vector<std::vector<std::string>> rows = {
      {of_user ? "your result" : "retain itself", "error", "tolerance", "against"}};
  for (const Check& check : checks) {
    rows.push_back({check.name, detail::format_figure(check, check.error),
                    detail::format_figure(check, check.tolerance), check.against});
  }
  // The status goes in front afterwards, since the alignment would count its colour's escapes.
  std::istringstream lines(format_table(rows));
  std::string line;
  std::getline(lines, line);
  std::string table = concat("      ", line, "\n");
  for (const Check& check : checks) {
    std::getline(lines, line);
    const std::string status = detail::name_of(check.status);
    table += concat(check.status == Verdict::skip
                        ? status
                        : colour_verdict(status, check.status == Verdict::pass),
                    "  ", line, "\n");
  }
  return table + "\n";
}

std::string format_text(const Report& report) {
  std::string text =
      concat(detail::printable(report.subject), "\n\n", format_checks(report.checks, true));
  if (const auto& diagnosis = report.diagnosis) {
    if (diagnosis->first) {
      text += concat("First wrong at ", detail::describe(*diagnosis->first), ".\n");
    }
    text += wrap(detail::describe_diagnosis(report)) + "\n";
  }
  text += format_checks(report.checks, false);
  for (const auto& [name, value, meaning] : report.measurements) {
    text += wrap(concat("Measurement, not a check: ", name, " is ",
                        detail::format_number(value, 'g', 3), ". ", meaning));
  }
  for (const std::string& note : report.notes) text += wrap(note);
  return concat(text, "\n", colour_verdict(report.summary(), report.passed()), "\n");
}

struct CheckForms {
  std::optional<std::string> case_path;
  std::optional<std::string> text_path;
  TextFlags text;
  bool as_json = false;
  std::optional<std::string> page_path;
  std::optional<std::string> plot_path;
  ModelFlag model;
  RandomFlags random;
  CaseFlags overrides;
  RunFlags run;

  CheckOptions options() const {
    return {run.backend, run.form, run.feed.value_or(0), run.threads, model.keep};
  }

  std::vector<Token> tokens_for(const Model& loaded) const {
    const auto wanted = static_cast<std::size_t>(random.tokens.value_or(kModelTokens));
    if (text_path) return read_first_tokens(*text_path, text, loaded.tokenizer(), wanted);
    require(wanted <= detail::kMostModelTokens, "--tokens must be at most ",
            detail::kMostModelTokens, " for a model");
    std::vector<Token> tokens;
    std::mt19937_64 engine(random.seed.value_or(0));
    while (tokens.size() < wanted) tokens.push_back(engine() % loaded.info().vocabulary);
    return tokens;
  }

  Report check_model() {
    model.mask = std::exchange(overrides.options.mask, std::nullopt);
    model.block = std::exchange(overrides.options.block, std::nullopt);
    model.keep = std::exchange(overrides.options.keep, std::nullopt);
    require(!case_path && !random.gives_shape() && !overrides.any(),
            "a model has its own shape and tables; only --tokens, --seed, --text, --mask, "
            "--block and --keep go with --model");
    const Model loaded = model.load();
    return check(loaded, tokens_for(loaded), options());
  }

  Report check_tensors() const {
    require(!text_path, "--text needs --model");
    require(!case_path || !random.any(),
            "a case file has its own shape; the flags for random input do not go with it");
    const detail::Runners runners(options());
    const auto inputs =
        case_path ? detail::load_case(*case_path, overrides.load())
                  : detail::random_case(random.request(kCheckedByDefault), overrides.load());
    Report report = detail::check_case(inputs, runners, options());
    if (case_path && !inputs.expected) {
      report.notes.emplace_back(
          "No output of yours was judged: add it to the case as expected, or give --expected "
          "FILE.");
    }
    return report;
  }

  ExitStatus operator()() {
    const Outputs outputs({{case_path, text_path}, overrides.sources(), model.given},
                          {{page_path, FileKind::page}, {plot_path, FileKind::picture}});

    std::optional<Progress> progress(std::in_place, "checking");
    Report report = model.given ? check_model() : check_tensors();
    if (const auto& name = model.given ? model.given : case_path) {
      report.subject = concat(*name, ": ", report.subject);
    }
    if (page_path) write_text_file(*page_path, report.html());
    if (plot_path) {
      write_text_file(*plot_path, detail::to_svg({detail::error_chart(report),
                                                  detail::overflow_chart(report.spec)}));
    }
    progress.reset();

    print(as_json ? report.json() + "\n" : format_text(report));
    if (report.failed()) return ExitStatus::check_failed;
    if (report.diagnosis)
      fail("this input cannot tell right from wrong. ", report.diagnosis->explanation);
    return ExitStatus::success;
  }
};

}  // namespace

void add_check(Command program) {
  Command command = program.subcommand(
      "check", "Hold the operators to the float64 reference, and diagnose somebody else's output");
  auto& args = command.action<CheckForms>();
  command.text("CASE", "", args.case_path,
               "q, k and v, as safetensors, .npz, .pt or a folder of .npy (default: random input)");
  command.text("--model", "PATH", args.model.given, "Check this model, layer by layer");
  args.text.add_to(command);
  command.text("--text", "FILE", args.text_path,
               "With --model: its input (default: random tokens)");
  command.flag("--json", args.as_json, "Print the result as JSON");
  command.text("--report", "FILE", args.page_path, "Write one self-contained HTML page");
  command.text("--plot", "FILE", args.plot_path, "Write the charts of errors as SVG");
  args.random.add_to(command, kCheckedByDefault);
  args.overrides.add_operator_flags(command);
  args.overrides.add_tensor_flag(command, "expected", "A file with an output to judge");
  args.overrides.add_tensor_flag(command, "expected_state", "A file with a final state to judge");
  args.run.add_to(command);
}

}  // namespace retain::cli
