#include "check/case_settings.hpp"
#include "formats/safetensors.hpp"
#include "options.hpp"
#include "terminal.hpp"

namespace retain::cli {
namespace {

void require_in_range(const char* name, const std::optional<std::string>& overflow) {
  require(!overflow, name, " would be ", overflow.value_or(""),
          ": the products of these inputs overflow float32");
}

struct Apply {
  std::string case_path;
  std::string output_path;
  CaseFlags overrides;
  RunFlags run;

  ExitStatus operator()() const {
    const Outputs outputs({.inputs = {case_path}, .tensors = overrides.sources(), .prints = false},
                          {{output_path, FileKind::results}});
    const auto runner = run.make_runner();
    const Progress progress("applying");
    const auto inputs = detail::load_case(case_path, overrides.load());
    const bool is_tokens_first = inputs.stored_axes == detail::Axes::bthd;
    std::vector<detail::TensorWriter::Entry> entries = {{"output", inputs.output_dims()}};
    if (is_tokens_first) std::swap(entries[0].dims[1], entries[0].dims[2]);
    if (!inputs.attention) entries.push_back({"final_state", inputs.state_dims()});
    detail::Metadata metadata = {{"axes", is_tokens_first ? "bthd" : "bhtd"}};
    if (!inputs.attention) {
      metadata[detail::kFinalPosition] = concat(inputs.position + inputs.tokens());
    }
    detail::TensorWriter writer(output_path, entries, metadata);

    const auto streams = runner->start(inputs);
    streams->run(run.chosen_form(), run.feed.value_or(0));
    std::vector<float> output = streams->output();
    const std::vector<float> state = streams->final_state();
    require_in_range("output", detail::find_non_finite(output, inputs.output_dims(), "token",
                                                       inputs.stored_axes));
    require_in_range("final_state", detail::find_non_finite(state, inputs.state_dims(), "row"));
    if (is_tokens_first) {
      output =
          swap_middle_axes(detail::make_tensor("output", inputs.output_dims(), output)).floats();
    }
    writer.write(output);
    writer.write(state);
    writer.commit();
    return ExitStatus::success;
  }
};

}  // namespace

void add_apply(Command program) {
  Command command = program.subcommand("apply", "Run the operator of a case file");
  auto& args = command.action<Apply>();
  command.required_text("CASE", "", args.case_path,
                        "q, k and v, as safetensors, .npz, .pt or a folder of .npy");
  command.required_text("-o,--output", "FILE", args.output_path,
                        "Receives output, and for retention final_state");
  args.overrides.add_operator_flags(command);
  args.run.add_to(command);
}

}  // namespace retain::cli
