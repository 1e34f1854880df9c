// Arguments that are stricter than CLI11's own. A target must last until the command has run, and
// a std::optional stays empty only if its argument is not given.
#pragma once

#include <CLI/CLI.hpp>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "base/names.hpp"
#include "terminal.hpp"

namespace retain::cli {

/// Makes the object that holds a command's arguments, and that is called if the command is chosen.
template <class Action>
Action& add_action(CLI::App& command) {
  const auto action = std::make_shared<Action>();
  command.callback([action] { (*action)(); });
  return *action;
}

/// Gives `store` the argument as it was typed. CLI11 would take an empty one for none.
inline CLI::Option* add_argument(CLI::App& command, const std::string& name,
                                 const std::string& kind, const std::string& help,
                                 const std::function<void(const std::string&)>& store) {
  const auto take = [store](const CLI::results_t& values) {
    store(values.back());
    return true;
  };
  return command.add_option(name, take, help)->type_name(kind);
}

template <class Target>
CLI::Option* add_text(CLI::App& command, const std::string& name, const std::string& kind,
                      Target& target, const std::string& help) {
  return add_argument(command, name, kind, help,
                      [&target](const std::string& given) { target = given; });
}

/// CLI11's own conversion would take 010 for 8, and wrap −1 round to the largest unsigned number.
template <class Number>
Number number_for(const std::string& name, const std::string& given, Number least) {
  constexpr bool kIsWhole = std::is_integral_v<Number>;
  const std::optional<Number> value = parse_number<Number>(given);
  if (value && *value >= least) return *value;
  fail(name, " must be a ",
       kIsWhole ? concat("whole number from ", least, " to ", std::numeric_limits<Number>::max())
                : "number",
       ", not '", given, "'");
}

template <class Number>
void add_number(CLI::App& command, const std::string& name, std::optional<Number>& target,
                const std::string& help,
                std::type_identity_t<Number> least = std::numeric_limits<Number>::lowest()) {
  add_argument(command, name, std::is_integral_v<Number> ? "N" : "X", help,
               [=, &target](const std::string& given) { target = number_for(name, given, least); });
}

template <std::integral Number>
void add_number(CLI::App& command, const std::string& name, Number& target, const std::string& help,
                std::type_identity_t<Number> least) {
  add_argument(command, name, "N", concat(help, " (default: ", target, ")"),
               [=, &target](const std::string& given) { target = number_for(name, given, least); });
}

template <class Value, class Target, class Choices = std::vector<detail::Named<Value>>>
void add_choice(CLI::App& command, const std::string& name, Target& target, const Choices& choices,
                const std::string& help) {
  std::string names;
  for (const auto& choice : choices) names += concat(names.empty() ? "" : "|", choice.first);
  add_argument(command, name, names, help, [=, &target](const std::string& given) {
    const auto found = std::ranges::find(choices, given, &detail::Named<Value>::first);
    require(found != choices.end(), name, " must be ", names, ", not '", given, "'");
    target = found->second;
  });
}

// One file each.
void add_generate(CLI::App& program);
void add_chat(CLI::App& program);
void add_serve(CLI::App& program);
void add_score(CLI::App& program);
void add_predict(CLI::App& program);
void add_tokenize(CLI::App& program);
void add_pull(CLI::App& program);
void add_convert(CLI::App& program);
void add_apply(CLI::App& program);
void add_check(CLI::App& program);
void add_resolution(CLI::App& program);
void add_inspect(CLI::App& program);
void add_bench(CLI::App& program);
void add_bench_model(CLI::App& bench);

}  // namespace retain::cli
