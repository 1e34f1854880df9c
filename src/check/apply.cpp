#include <utility>

#include "check/case_settings.hpp"
#include "check/gated_case.hpp"
#include "check/runner.hpp"

namespace retain {
namespace {

void require_in_range(const detail::Case& inputs, const char* name,
                      const std::optional<std::string>& overflow) {
  if (!overflow) return;
  detail::fail(name, " would be ", *overflow, ": ",
               explain_runaway(inputs).value_or("the products of these inputs overflow float32"));
}

}  // namespace

void apply_case(const std::filesystem::path& case_file, const CaseOptions& overrides,
                const std::filesystem::path& results, const CheckOptions& options) {
  const auto runner = detail::make_runner(options);
  const auto inputs = detail::load_case(case_file, overrides);
  const bool is_tokens_first = inputs.stored_axes == Axes::bthd;
  std::vector<detail::TensorWriter::Entry> entries = {{"output", inputs.output_dims()}};
  if (is_tokens_first) std::swap(entries[0].dims[1], entries[0].dims[2]);
  if (!inputs.attention) entries.push_back({"final_state", inputs.state_dims()});
  detail::Metadata metadata = {{"axes", is_tokens_first ? "bthd" : "bhtd"}};
  if (!inputs.attention) {
    metadata[detail::kFinalPosition] = detail::concat(inputs.position + inputs.tokens());
  }
  detail::TensorWriter writer(results, entries, metadata);

  const auto streams = runner->start(inputs);
  streams->run(options.form.value_or(Form::chunkwise), options.feed);
  std::vector<float> output = streams->output();
  const std::vector<float> state = streams->final_state();
  require_in_range(
      inputs, "output",
      detail::find_non_finite(output, inputs.output_dims(), "token", inputs.stored_axes));
  require_in_range(inputs, "final_state",
                   detail::find_non_finite(state, inputs.state_dims(), "row"));
  if (is_tokens_first) {
    output = swap_middle_axes(detail::make_tensor("output", inputs.output_dims(), output)).floats();
  }
  writer.write(output);
  writer.write(state);
  writer.commit();
}

}  // namespace retain
