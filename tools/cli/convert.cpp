#include "model/convert.hpp"

#include <system_error>

#include "io/model_path.hpp"
#include "model/converted.hpp"
#include "model/stream_masks.hpp"
#include "options.hpp"
#include "retain/tokenizer.hpp"
#include "terminal.hpp"

namespace retain::cli {
namespace {

namespace fs = std::filesystem;

using detail::holds_converted_model;

/// Of the files in a checkpoint's directory, only an earlier conversion may be replaced, and none
/// may be shadowed.
void require_source_is_safe(const fs::path& source, const fs::path& output) {
  require_distinct_files(source, output);
  std::error_code ignored;
  // A bare file of weights has its configuration and tokenizer beside it.
  if (holds_converted_model(source)) return;
  const fs::path folder = fs::is_directory(source) ? source : fs::absolute(source).parent_path();
  require(!detail::is_checkpoints_name(output.filename()) ||
              !fs::equivalent(folder, fs::absolute(output).parent_path(), ignored),
          output.native(),
          " would be taken for a part of the input; choose another name or folder");
  if (!fs::is_regular_file(output, ignored) || holds_converted_model(output)) return;
  for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
    require_distinct_files(file, output);
  }
}

/// A file that carried a broken tokenizer would fail only once its source may be gone.
detail::TokenizerFiles read_usable_tokenizer(const fs::path& source) {
  try {
    detail::TokenizerFiles files = detail::read_tokenizer_files(source);
    if (!files.empty()) Tokenizer::load(source);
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
    detail::Description loaded = detail::description_of(model.load());
    loaded.architecture = detail::StreamMasks(loaded, model.keep).as_default();
    require_source_is_safe(source, output);
    if (holds_converted_model(source)) verify_checksum(detail::TensorFile::load(source));

    detail::Conversion conversion = {*weights};
    if (!omits_tokenizer) conversion.tokenizer_files = read_usable_tokenizer(source);
    Context context({.threads = threads});
    Progress progress("converting", "weights", static_cast<double>(loaded.info().parameters));
    conversion.on_progress = [&](Index count) { progress.advance(count); };
    write_converted(detail::Engine::of(context), loaded, conversion, output);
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
