#include "command.hpp"
#include "pull_progress.hpp"

namespace retain::cli {
namespace {

struct PullCommand {
  std::string name;

  std::filesystem::path download() const {
#if RETAIN_HAS_LIBCURL
    PullProgress progress;
    return pull_model(name, progress);
#else
    fail("pull needs libcurl, which this build was made without; install its headers and ",
         "OpenSSL's, and build again with -DRETAIN_USE_LIBCURL=ON, or run: hf download ", name);
#endif
  }

  void operator()() const { print(download().native() + "\n"); }
};

}  // namespace

void add_pull(CLI::App& program) {
  CLI::App& command =
      *program.add_subcommand("pull", "Download a model into the Hugging Face cache");
  auto& args = add_action<PullCommand>(command);
  add_text(command, "model", "OWNER/NAME[@REVISION]", args.name,
           "A repository, at main or at a branch, tag or commit")
      ->required();
}

}  // namespace retain::cli
