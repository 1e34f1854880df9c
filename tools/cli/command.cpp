#include "command.hpp"

#include <CLI/CLI.hpp>

#include "terminal.hpp"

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

}  // namespace

ExitStatus Command::run_program(int argc, char** argv, const std::function<void(Command)>& define) {
  ExitStatus status = ExitStatus::success;
  CLI::App app("Retention: xPos attention without the softmax, in constant memory.", "retain");
  app.set_version_flag("--version", "retain " RETAIN_VERSION);
  app.require_subcommand(0, 1);
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.get_formatter()->column_width(32);
  define(Command(app, status));
  try {
    app.parse(argc, argv);
    require_subcommand(app);
  } catch (const CLI::Success& request) {
    std::ostringstream help;
    app.exit(request, help);
    print(help.str());
  } catch (const CLI::ParseError& error) {
    fail(error.what(), "; --help says more");
  }
  return status;
}

Command Command::subcommand(const std::string& name, const std::string& help) {
  return {*app_->add_subcommand(name, help), *status_};
}

void Command::on_run(std::function<ExitStatus()> action) {
  app_->callback([status = status_, action = std::move(action)] { *status = action(); });
}

void Command::flag(const std::string& name, bool& target, const std::string& help) {
  app_->add_flag(name, target, help);
}

void Command::required_text(const std::string& name, const std::string& kind, std::string& target,
                            const std::string& help) {
  add(
      name, kind, help, [&target](const std::string& value) { target = value; }, true);
}

void Command::repeated_text(const std::string& name, const std::string& kind,
                            std::vector<std::string>& target, const std::string& help) {
  const auto take = [&target](const CLI::results_t& values) {
    target = values;
    return true;
  };
  app_->add_option(name, take, help)->type_name(kind)->take_all();
}

void Command::add(const std::string& name, const std::string& kind, const std::string& help,
                  const std::function<void(const std::string&)>& store, bool is_required) {
  const auto take = [store](const CLI::results_t& values) {
    store(values.back());
    return true;
  };
  app_->add_option(name, take, help)->type_name(kind)->required(is_required);
}

}  // namespace retain::cli
