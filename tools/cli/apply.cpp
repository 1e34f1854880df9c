#include "options.hpp"
#include "terminal.hpp"

namespace retain::cli {
namespace {

struct Apply {
  std::string case_path;
  std::string output_path;
  CaseFlags overrides;
  RunFlags run;

  void operator()() const {
    const Outputs outputs({.inputs = {case_path}, .tensors = overrides.sources(), .prints = false},
                          {{output_path, FileKind::results}});
    const Progress progress("applying");
    apply_case(case_path, overrides.options(), output_path, run.check_options());
  }
};

}  // namespace

void add_apply(CLI::App& program) {
  CLI::App& command = *program.add_subcommand("apply", "Run the operator of a case file");
  auto& args = add_action<Apply>(command);
  add_text(command, "CASE", "", args.case_path,
           "q, k and v, as safetensors, .npz, .pt or a folder of .npy")
      ->required();
  add_text(command, "-o,--output", "FILE", args.output_path,
           "Receives output, and for retention final_state")
      ->required();
  args.overrides.add_operator_flags(command);
  args.run.add_to(command);
}

}  // namespace retain::cli
