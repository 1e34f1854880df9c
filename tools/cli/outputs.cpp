#include "outputs.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include "terminal.hpp"

namespace retain::cli {
namespace {

namespace fs = std::filesystem;

/// Through links of either kind. Two names of a file that is yet to be made count too.
bool are_one_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  const fs::path first = detail::follow_links(a);
  const fs::path second = detail::follow_links(b);
  return fs::equivalent(a, b, ignored) ||
         (first.filename() == second.filename() &&
          fs::equivalent(first.parent_path(), second.parent_path(), ignored));
}

/// Whether `descriptor` is open on `path`. Nothing is ever in /dev/null.
bool leads_to(int descriptor, const fs::path& path) {
  struct stat opened = {};
  const auto is_at = [&](const char* name) {
    struct stat named = {};
    return stat(name, &named) == 0 && named.st_dev == opened.st_dev &&
           named.st_ino == opened.st_ino;
  };
  return fstat(descriptor, &opened) == 0 && is_at(path.c_str()) && !is_at("/dev/null");
}

void require_other_than(const fs::path& input, const fs::path& output) {
  std::error_code ignored;
  const bool is_input = output == "-"
                            ? fs::is_regular_file(input, ignored) && leads_to(STDOUT_FILENO, input)
                            : are_one_file(input, output);
  require(!is_input, output == "-" ? "standard output" : output.native(),
          " is the input, and writing it would lose that");
}

/// Of the files in a folder that is read, only an earlier output may be replaced, and none may be
/// shadowed. `has_arrays` is whether its .npy files are read.
void require_folder_is_safe(const fs::path& folder, const fs::path& output, FileKind kind,
                            bool has_arrays = false) {
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
    if (!fs::is_regular_file(file, ignored)) continue;
    const bool is_output =
        output == "-" ? leads_to(STDOUT_FILENO, file) : are_one_file(file, output);
    if (!is_output) continue;
    const FileKind found = kind_of_file(file);
    if (found != kind && found != FileKind::nothing) require_other_than(file, output);
  }
  if (output == "-") return;
  for (const fs::path& name : {"." / output, detail::follow_links(output)}) {
    const bool is_looked_for =
        is_checkpoints_name(name.filename()) || (has_arrays && name.extension() == ".npy");
    const bool is_earlier_state = kind == FileKind::state && kind_of_file(name) == kind;
    require(
        !is_looked_for || is_earlier_state || !fs::equivalent(folder, name.parent_path(), ignored),
        output.native(), " would be taken for a part of the input; choose another name or folder");
  }
}

void require_inputs_are_safe(const Outputs::Run& run, const fs::path& output, FileKind kind) {
  std::error_code ignored;
  std::vector<std::optional<std::string>> inputs = run.inputs;
  inputs.insert(inputs.end(), run.tensors.begin(), run.tensors.end());
  for (const std::optional<std::string>& input : inputs) {
    if (!input || input == "-" || !fs::exists(*input, ignored)) continue;
    require_other_than(*input, output);
    if (fs::is_directory(*input, ignored)) require_folder_is_safe(*input, output, kind, true);
  }
  if (!run.model) return;
  const fs::path model = locate_model(*run.model);
  require_other_than(model, output);
  if (fs::is_directory(model, ignored)) return require_folder_is_safe(model, output, kind);
  // A bare file of weights has its configuration and tokenizer beside it.
  if (kind_of_file(model) != FileKind::converted_model) {
    require_folder_is_safe(("." / model).parent_path(), output, kind);
  }
}

/// Other snapshots share a blob, which is named by its content.
bool is_in_hub_cache(const fs::path& path) {
  std::error_code ignored;
  const fs::path folder = fs::canonical(path, ignored).parent_path();
  return folder.filename() == "blobs" &&
         folder.parent_path().filename().native().starts_with("models--");
}

void require_streams_are_safe(const Outputs::Run& run, const fs::path& output, FileKind kind) {
  std::error_code ignored;
  const bool is_file = fs::is_regular_file(output, ignored);
  require(!is_file || !leads_to(STDIN_FILENO, output), output.native(),
          " is standard input, and writing it would lose that");
  const bool is_printed_to =
      (run.prints && leads_to(STDOUT_FILENO, output)) || leads_to(STDERR_FILENO, output);
  // Text that follows a page or tensors down a pipe does no harm to the text.
  require(!is_printed_to || (!is_file && kind != FileKind::state), output.native(),
          " is where this run prints, so ", kind == FileKind::state ? "the state" : "the output",
          " needs another file");
}

}  // namespace

Outputs::Outputs(const Run& run, const std::vector<File>& files) {
  std::vector<fs::path> earlier;
  for (const auto& [name, kind] : files) {
    if (!name) continue;
    const fs::path path = *name;
    require(!path.empty(), "the name of the file to write is empty");
    for (const fs::path& other : earlier) {
      require(!are_one_file(other, path), *name,
              " is named twice, and writing it would lose the other");
    }
    earlier.push_back(path);
    require_inputs_are_safe(run, path, kind);
    if (path == "-") continue;
    require_streams_are_safe(run, path, kind);
    require(!is_in_hub_cache(path), *name,
            " is part of a model in the Hugging Face cache; choose another name");
    require_replaceable(path, kind);

    std::error_code reported_on_opening;
    // To open and close a pipe would tell its reader that all has been written.
    if (fs::is_fifo(path, reported_on_opening)) continue;
    const detail::OutputFile trial(path);
    if (!fs::is_other(path, reported_on_opening)) claims_.emplace_back(path);
  }
}

void write_text_file(const std::string& path, const std::string& text) {
  detail::OutputFile file(path);
  file.write(std::as_bytes(std::span(text)));
  file.commit();
}

}  // namespace retain::cli
