#include "retain/convert.hpp"

#include <cmath>

#include "base/strings/lower_case.hpp"
#include "options.hpp"
#include "terminal.hpp"

namespace retain::cli {
namespace {

constexpr auto kFormats =
    std::to_array<detail::Named<ConvertFormat>>({{"safetensors", ConvertFormat::safetensors},
                                                 {"c", ConvertFormat::c_source},
                                                 {"h", ConvertFormat::c_header}});

ConvertFormat format_named_by(const std::filesystem::path& file) {
  const std::string end = detail::lower_case(file.extension().native());
  if (end == ".c" || end == ".cc" || end == ".cpp") return ConvertFormat::c_source;
  return end == ".h" || end == ".hpp" ? ConvertFormat::c_header : ConvertFormat::safetensors;
}

/// On standard error, since the file itself may have gone to standard output.
void print_cost(const ConvertReport& report) {
  if (!report.why_plain.empty())
    print_note("The weights were not calibrated in this run: " + report.why_plain);
  if (!report.divergence) return;
  print_note(concat("Wrote ", format_bytes(static_cast<double>(report.bytes)), ". On ",
                    format_count(report.held_out_tokens),
                    " held-out tokens, the KL divergence from the source is ",
                    format_fixed(*report.divergence, 4), ", or about ",
                    format_fixed(100 * std::expm1(*report.divergence), 1), "% in perplexity."));
}

struct Convert {
  ModelFlag model;
  std::string output;
  std::optional<WeightType> weights;
  std::optional<ConvertFormat> given_format;
  std::optional<std::string> symbol;
  bool omits_tokenizer = false;
  bool omits_calibration = false;
  int threads = 0;

  ConvertFormat format() const { return given_format.value_or(format_named_by(output)); }

  void operator()() const {
    if (!weights) fail("--weights is required: f32, bf16, q8 or q4");
    require(symbol != "", "the symbol is empty");
    const bool is_array = format() != ConvertFormat::safetensors;
    require(output != "-" || !output_is_terminal(), "a model cannot be written to a terminal");
    const Outputs outputs({.model = model.path(), .prints = false},
                          {{output, is_array ? FileKind::c_array : FileKind::converted_model}});
    print_cost(write(model.load()));
  }

  ConvertReport write(const Model& loaded) const {
    Context context({.threads = threads});
    Progress progress("converting");
    const auto all = static_cast<double>(loaded.info().parameters);
    double written = 0;
    const auto on_progress = [&](Index count) {
      written += static_cast<double>(count);
      progress.show_share("converting", std::min(written / all, 1.0));
    };
    return convert(
        context, loaded, output,
        {.weights = *weights,
         .keeps_tokenizer = !omits_tokenizer,
         .keep = model.keep,
         .on_progress = on_progress,
         .calibrates = !omits_calibration,
         .on_calibration = [&](double share) { progress.show_share("calibrating", share); },
         .format = format(),
         .symbol = symbol.value_or("")});
  }
};

}  // namespace

void add_convert(CLI::App& program) {
  CLI::App& command =
      *program.add_subcommand("convert", "Write a model as one file, with smaller weights");
  auto& args = add_action<Convert>(command);
  args.model.add_to(command);
  add_cpu_backend(command, "the CPU converts, and the file then serves every backend");
  args.model.add_mask_to(command);
  add_text(command, "-o,--output", "FILE", args.output,
           "The safetensors file to write, or with .c or .h the same as a C array")
      ->required();
  add_choice<WeightType>(command, "--weights", args.weights, detail::kWeightTypes,
                         "The type of the matrices (required)");
  add_choice<ConvertFormat>(command, "--format", args.given_format, kFormats,
                            "In place of what the output's name says");
  add_text(command, "--symbol", "NAME", args.symbol,
           "Of a C array, beside NAME_size (default: the file's name, ending in model)");
  command.add_flag("--no-tokenizer", args.omits_tokenizer, "Leave the tokenizer out");
  command.add_flag("--no-calibration", args.omits_calibration,
                   "Round each weight alone: far quicker and in less memory, but less accurate");
  add_number(command, "--threads", args.threads, "Threads; 0 is one for each core", 0);
}

}  // namespace retain::cli
