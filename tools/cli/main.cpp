#include <csignal>
#include <cstdio>
#include <exception>
#include <new>

#include "command.hpp"

namespace retain::cli {
namespace {

/// CLI11 reports a missing subcommand even when the user mistyped one.
void require_subcommand(const CLI::App& app) {
  const std::vector<const CLI::App*> choices =
      app.get_subcommands([](const CLI::App*) { return true; });
  if (choices.empty()) return;
  if (!app.get_subcommands().empty()) return require_subcommand(*app.get_subcommands().front());
  std::string names;
  for (const CLI::App* choice : choices) {
    names += concat(names.empty() ? "" : ", ", choice->get_name());
  }
  fail("name a command: ", names, "; --help says more");
}

int run_program(int argc, char** argv) {
  CLI::App app("Retention: xPos attention without the softmax, in constant memory.", "retain");
  app.set_version_flag("--version", "retain " RETAIN_VERSION);
  app.require_subcommand(0, 1);
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.get_formatter()->column_width(32);
  for (const auto add :
       {add_generate, add_chat, add_serve, add_score, add_predict, add_tokenize, add_pull,
        add_convert, add_apply, add_check, add_resolution, add_inspect, add_bench}) {
    add(app);
  }
  try {
    app.parse(argc, argv);
    require_subcommand(app);
  } catch (const CLI::Success& request) {
    std::ostringstream help;
    app.exit(request, help);
    print(help.str());
  } catch (const CLI::RuntimeError& failed_check) {
    return failed_check.get_exit_code();
  } catch (const CLI::ParseError& error) {
    fail(error.what(), "; --help says more");
  }
  return 0;
}

}  // namespace
}  // namespace retain::cli

int main(int argc, char** argv) {
  constexpr int kBadInput = 2;
  // So that a closed pipe, or a limit on the size of files, is an error that names its cause.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  try {
    return retain::cli::run_program(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("retain: out of memory\n", stderr);  // print_error would allocate.
  } catch (const std::exception& error) {
    retain::cli::print_error(error.what());
  }
  return kBadInput;
}
