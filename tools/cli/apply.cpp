#include "check/case_run.hpp"
#include "io/safetensors.hpp"
#include "options.hpp"
#include "terminal.hpp"

namespace retain::cli {
namespace {

struct Apply {
  std::string case_path;
  std::string output_path;
  CaseFlags overrides;
  RunFlags run;

  ExitStatus operator()() const {
    require_distinct_files(case_path, output_path);
    Context context = run.make_context();
    const Progress progress("applying");
    const auto inputs = detail::Case::load(case_path, overrides.load());
    detail::TensorWriter writer(
        output_path, {{"output", inputs.output_dims()}, {"final_state", inputs.state_dims()}});
    detail::CaseRun streams(inputs);
    streams.run(context, run.chosen_form(), run.feed.value_or(0));
    writer.write(streams.output());
    writer.write(streams.final_state());
    writer.commit();
    return ExitStatus::success;
  }
};

}  // namespace

void add_apply(Command program) {
  Command command = program.subcommand("apply", "Run the operator of a case file");
  auto& args = command.action<Apply>();
  command.required_text("CASE", "", args.case_path, "A safetensors file with q, k and v");
  command.required_text("-o,--output", "FILE", args.output_path, "Receives output and final_state");
  args.overrides.add_operator_flags(command);
  args.run.add_to(command);
}

}  // namespace retain::cli
