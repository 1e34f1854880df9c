#include "retain/inspect.hpp"

#include "base/files/machine_memory.hpp"
#include "base/strings/utf8.hpp"
#include "base/thread_pool.hpp"
#include "bundled_model.hpp"
#include "options.hpp"
#include "retain/cuda.hpp"
#include "terminal.hpp"

namespace retain::cli {
namespace {

namespace fs = std::filesystem;
using detail::printable;

std::string describe_cuda() {
  try {
    return printable(cuda::Context().device_name());
  } catch (const Error& missing) {
    return concat("not available (", missing.what(), ")");
  }
}

Table describe_machine() {
  const Context context;
  Table table = {{"version", RETAIN_VERSION},
                 {"cores", concat(detail::available_cores())},
                 {"memory", format_bytes(detail::machine_memory_bytes())}};
  for (const CodePath& path : code_paths()) {
    const char* status = path.name == context.code_path() ? "in use"
                         : path.supported                 ? "supported"
                                                          : "not supported by this processor";
    table.push_back({concat("code path ", path.name), status});
  }
  const std::optional<fs::path> bundled = find_bundled_model();
  table.push_back({"backend cpu", "available"});
  table.push_back({"backend cuda", describe_cuda()});
  table.push_back({"bundled model", bundled ? printable(bundled->native()) : "not found"});
  return table;
}

Table describe_path(const ModelFlag& flags) {
  if (const std::optional<Table> table = inspect_file(flags.path())) {
    require(!flags.chooses_mask(), "--mask, --block and --keep need a model");
    return *table;
  }
  const Progress progress("reading the weights");
  return inspect(Stream(flags.load(), flags.stream_options({})));
}

struct Inspect {
  ModelFlag subject;

  void operator()() const {
    require(subject.given || !subject.chooses_mask(), "--mask, --block and --keep need a model");
    print(format_table(subject.given ? describe_path(subject) : describe_machine()));
  }
};

}  // namespace

void add_inspect(CLI::App& program) {
  CLI::App& command = *program.add_subcommand(
      "inspect", "Describe a model, a saved state, a tensor file or this machine");
  auto& args = add_action<Inspect>(command);
  add_text(command, "PATH", "", args.subject.given,
           "A model, a state file or a file of tensors (default: this machine)");
  add_text(command, "--model", "PATH", args.subject.given, "The same as PATH, for a model");
  args.subject.add_mask_to(command);
  add_cpu_backend(command, "inspecting runs no model");
}

}  // namespace retain::cli
