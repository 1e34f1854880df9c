#include "retain/convert.hpp"

#include "options.hpp"
#include "terminal.hpp"

namespace retain::cli {
namespace {

struct Convert {
  ModelFlag model;
  std::string output;
  std::optional<WeightType> weights;
  bool omits_tokenizer = false;
  int threads = 0;

  void operator()() const {
    if (!weights) fail("--weights is required: f32, bf16, q8 or q4");
    require(output != "-" || !output_is_terminal(), "a model cannot be written to a terminal");
    const Outputs outputs({.model = model.path(), .prints = false},
                          {{output, FileKind::converted_model}});
    const Model loaded = model.load();
    Context context({.threads = threads});
    Progress progress("converting", "weights", static_cast<double>(loaded.info().parameters));
    convert(context, loaded, output, {*weights, !omits_tokenizer, model.keep, [&](Index count) {
                                        progress.advance(count);
                                      }});
  }
};

}  // namespace

void add_convert(CLI::App& program) {
  CLI::App& command =
      *program.add_subcommand("convert", "Write a model as one file, with smaller weights");
  auto& args = add_action<Convert>(command);
  args.model.add_to(command);
  args.model.add_mask_to(command);
  add_text(command, "-o,--output", "FILE", args.output, "The safetensors file to write")
      ->required();
  add_choice<WeightType>(command, "--weights", args.weights, detail::kWeightTypes,
                         "The type of the matrices (required)");
  command.add_flag("--no-tokenizer", args.omits_tokenizer, "Leave the tokenizer out");
  add_number(command, "--threads", args.threads, "Threads; 0 is one for each core", 0);
}

}  // namespace retain::cli
