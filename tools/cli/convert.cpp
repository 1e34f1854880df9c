#include "import/convert.hpp"

#include "formats/checkpoint/model_path.hpp"
#include "model/stream_masks.hpp"
#include "options.hpp"
#include "retain/tokenizer.hpp"
#include "terminal.hpp"

namespace retain::cli {
namespace {

namespace fs = std::filesystem;

/// A file that carried a broken tokenizer would fail only once its source may be gone.
detail::TokenizerFiles read_usable_tokenizer(const fs::path& source) {
  try {
    detail::TokenizerFiles files = detail::read_tokenizer_files(source);
    if (!files.empty()) detail::make_tokenizer(files, detail::locate_tokenizer(source));
    return files;
  } catch (const Error& error) {
    fail(error.what(), "; --no-tokenizer converts the model without it");
  }
}

struct Convert {
  ModelFlag model;
  std::string output;
  std::optional<detail::WeightType> weights;
  bool omits_tokenizer = false;
  int threads = 0;

  ExitStatus operator()() const {
    if (!weights) fail("--weights is required: f32, bf16, q8 or q4");
    require(output != "-" || !output_is_terminal(), "a model cannot be written to a terminal");
    const fs::path source = detail::locate_model(model.path());
    const Outputs outputs({.model = source, .prints = false},
                          {{output, FileKind::converted_model}});
    detail::ModelData loaded = detail::data_of(model.load());
    loaded.architecture = detail::StreamMasks(loaded, model.keep).as_default();

    detail::Conversion conversion = {*weights};
    if (!omits_tokenizer) conversion.tokenizer_files = read_usable_tokenizer(source);
    Context context({.threads = threads});
    Progress progress("converting", "weights", static_cast<double>(loaded.info().parameters));
    conversion.on_progress = [&](Index count) { progress.advance(count); };
    write_converted(detail::Workers::of(context), loaded, conversion, output);
    return ExitStatus::success;
  }
};

}  // namespace

void add_convert(Command program) {
  Command command =
      program.subcommand("convert", "Write a model as one file, with smaller weights");
  auto& args = command.action<Convert>();
  args.model.add_to(command);
  args.model.add_mask_to(command);
  command.required_text("-o,--output", "FILE", args.output, "The safetensors file to write");
  command.choice<detail::WeightType>("--weights", args.weights, detail::kWeightTypes,
                                     "The type of the matrices (required)");
  command.flag("--no-tokenizer", args.omits_tokenizer, "Leave the tokenizer out");
  command.number("--threads", args.threads, "Threads; 0 is one for each core", 0);
}

}  // namespace retain::cli
