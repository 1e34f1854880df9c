#pragma once

#include <charconv>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/fail.hpp"
#include "base/names.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace retain::cli {

using detail::concat;
using detail::fail;
using detail::require;

enum class ExitStatus { success = 0, check_failed = 1, bad_input = 2 };

/// Reads the whole of `text` as a decimal number. CLI11's own conversion would take 010 for 8, and
/// would wrap −1 round to the largest unsigned number.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

/// A subcommand and its arguments, over CLI11, whose headers are slow to compile in every file.
/// A name with no dash in front is positional. Targets must last until the command has run, and
/// a std::optional stays empty unless its argument is given.
class Command {
 public:
  /// Sets up the program with `define`, parses the arguments and runs the chosen command.
  static ExitStatus run_program(int argc, char** argv, const std::function<void(Command)>& define);

  Command subcommand(const std::string& name, const std::string& help);

  /// Makes the object that holds this command's arguments, and that is called if it is chosen.
  template <class Action>
  Action& action() {
    const auto action = std::make_shared<Action>();
    on_run([action] { return (*action)(); });
    return *action;
  }

  void flag(const std::string& name, bool& target, const std::string& help);

  template <class Target>
  void text(const std::string& name, const std::string& kind, Target& target,
            const std::string& help) {
    add(name, kind, help, [&target](const std::string& value) { target = value; });
  }
  void required_text(const std::string& name, const std::string& kind, std::string& target,
                     const std::string& help);
  /// May be given any number of times, with one value each.
  void repeated_text(const std::string& name, const std::string& kind,
                     std::vector<std::string>& target, const std::string& help);

  template <class Number>
  void number(const std::string& name, Number& target, const std::string& help,
              std::type_identity_t<Number> least = kLowest<Number>) {
    add_number<Number>(name, concat(help, " (default: ", target, ")"), target, least);
  }
  template <class Number>
  void number(const std::string& name, std::optional<Number>& target, const std::string& help,
              std::type_identity_t<Number> least = kLowest<Number>) {
    add_number<Number>(name, help, target, least);
  }

  template <class Value, class Target, class Choices = std::vector<detail::Named<Value>>>
  void choice(const std::string& name, Target& target, const Choices& choices,
              const std::string& help) {
    std::string names;
    for (const auto& choice : choices) names += concat(names.empty() ? "" : "|", choice.first);
    add(name, names, help, [=, &target](const std::string& given) {
      for (const auto& [label, value] : choices) {
        if (label != given) continue;
        target = value;
        return;
      }
      fail(name, " must be ", names, ", not '", given, "'");
    });
  }

 private:
  template <class Number>
  static constexpr Number kLowest = std::numeric_limits<Number>::lowest();

  Command(CLI::App& app, ExitStatus& status) : app_(&app), status_(&status) {}

  template <class Number, class Target>
  void add_number(const std::string& name, const std::string& help, Target& target, Number least) {
    add(name, std::is_integral_v<Number> ? "N" : "X", help, [=, &target](const std::string& given) {
      const std::optional<Number> value = parse_number<Number>(given);
      if (!value || !(*value >= least)) {
        fail(name, " must be a ", std::is_integral_v<Number> ? "whole " : "", "number",
             std::is_integral_v<Number>
                 ? concat(" from ", least, " to ", std::numeric_limits<Number>::max())
                 : "",
             ", not '", given, "'");
      }
      target = *value;
    });
  }

  void on_run(std::function<ExitStatus()> action);
  void add(const std::string& name, const std::string& kind, const std::string& help,
           const std::function<void(const std::string&)>& store, bool is_required = false);

  CLI::App* app_;
  ExitStatus* status_;
};

// One file each.
void add_generate(Command program);
void add_chat(Command program);
void add_score(Command program);
void add_tokenize(Command program);
void add_pull(Command program);
void add_convert(Command program);
void add_apply(Command program);
void add_check(Command program);
void add_resolution(Command program);
void add_inspect(Command program);
void add_bench(Command program);
void add_bench_model(Command bench);

}  // namespace retain::cli
