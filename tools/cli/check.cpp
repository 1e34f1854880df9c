#include <random>

#include "options.hpp"
#include "random_frames.hpp"
#include "retain/tokenizer.hpp"
#include "terminal.hpp"
#include "text_input.hpp"

namespace retain::cli {
namespace {

const RandomCase kCheckedByDefault = {
    .shape = {.heads = 4, .key_dim = 64, .value_dim = 64}, .streams = 2, .tokens = 500};
constexpr Index kModelTokens = 200;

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

  Report check_on_its_input(const Model& loaded) const {
    const CheckOptions options = run.check_options(model.keep);
    const auto wanted = static_cast<std::size_t>(random.tokens.value_or(kModelTokens));
    if (text_path) {
      return check(loaded, read_first_tokens(*text_path, text, loaded.tokenizer(), wanted),
                   options);
    }
    require(wanted <= kMostModelTokens, "--tokens must be at most ", kMostModelTokens,
            " for a model");
    std::mt19937_64 engine(random.seed.value_or(0));
    if (loaded.info().input_dim > 0) {
      return check_frames(loaded, random_frames(loaded.info(), static_cast<Index>(wanted), engine),
                          options);
    }
    std::vector<Token> tokens;
    while (tokens.size() < wanted) tokens.push_back(engine() % loaded.info().vocabulary);
    return check(loaded, tokens, options);
  }

  Report check_model() {
    model.mask = std::exchange(overrides.settings.mask, std::nullopt);
    model.block = std::exchange(overrides.settings.block, std::nullopt);
    model.keep = std::exchange(overrides.settings.keep, std::nullopt);
    require(!case_path && !random.gives_shape() && !overrides.any(),
            "a model has its own shape and tables; only --tokens, --seed, --text, --mask, "
            "--block and --keep go with --model");
    return check_on_its_input(model.load());
  }

  Report check_tensors(Progress& progress) const {
    require(!text_path, "--text needs --model");
    require(!case_path || !random.any(),
            "a case file has its own shape; the flags for random input do not go with it");
    CheckOptions options = run.check_options();
    options.on_diagnosis = [&](double share) {
      progress.show_share(share < 1 ? "diagnosing" : "diagnosed", share);
    };
    if (case_path) return check(*case_path, overrides.options(), options);
    return check(random.request(kCheckedByDefault), overrides.options(), options);
  }

  void operator()() {
    const Outputs outputs({{case_path, text_path}, overrides.sources(), model.given},
                          {{page_path, FileKind::page}, {plot_path, FileKind::picture}});

    std::optional<Progress> progress(std::in_place, "checking");
    Report report = model.given ? check_model() : check_tensors(*progress);
    if (const auto& name = model.given ? model.given : case_path) {
      report.subject = concat(*name, ": ", report.subject);
    }
    if (page_path) write_text_file(*page_path, report.html());
    if (plot_path) write_text_file(*plot_path, report.svg());
    progress.reset();

    print(as_json ? report.json() + "\n" : report.text(output_takes_colour()));
    if (report.failed()) throw CLI::RuntimeError(1);
    if (report.diagnosis)
      fail("this input cannot tell right from wrong. ", report.diagnosis->explanation);
  }
};

}  // namespace

void add_check(CLI::App& program) {
  CLI::App& command = *program.add_subcommand(
      "check", "Hold the operators to the float64 reference, and diagnose somebody else's output");
  auto& args = add_action<CheckForms>(command);
  add_text(command, "CASE", "", args.case_path,
           "q, k and v, as safetensors, .npz, .pt or a folder of .npy (default: random input)");
  add_text(command, "--model", "PATH", args.model.given, "Check this model, layer by layer");
  args.text.add_to(command);
  add_text(command, "--text", "FILE", args.text_path,
           "With --model: its input (default: random tokens)");
  command.add_flag("--json", args.as_json, "Print the result as JSON");
  add_text(command, "--report", "FILE", args.page_path, "Write one self-contained HTML page");
  add_text(command, "--plot", "FILE", args.plot_path, "Write the charts of errors as SVG");
  args.random.add_to(command, kCheckedByDefault);
  args.overrides.add_operator_flags(command);
  args.overrides.add_tensor_flag(command, "expected", "A file with an output to judge");
  args.overrides.add_tensor_flag(command, "expected_state", "A file with a final state to judge");
  args.run.add_to(command);
}

}  // namespace retain::cli
