// This is jinja2's immutable sandbox, with trim_blocks and lstrip_blocks. Integers have 64 bits,
// and floats must be finite.
//
// Tags: if for break continue set macro with filter raw generation
// Expressions: all but % on a string, and loop.changed
// Functions: namespace range dict raise_exception strftime_now (with aAbBdeFHIjmMpSTyYzZ%)
// Filters: abs capitalize count default dictsort escape first indent int items join last length
//   list lower map max min reject rejectattr replace reverse safe select selectattr sort string sum
//   title tojson trim unique upper
// Tests: defined undefined none boolean true false number integer float string mapping iterable
//   sequence callable even odd divisibleby in sameas, and comparisons
// Methods: strip lstrip rstrip split splitlines startswith endswith removeprefix removesuffix
//   replace find count join lower upper capitalize title get items keys values copy
#include "text/template/template.hpp"

#include "base/fail.hpp"
#include "text/template/evaluator.hpp"

namespace retain::detail::jinja {
namespace {

constexpr std::size_t kLongestSource = std::size_t{256} << 10;

/// The bytes of its strings, and a few for each value.
std::uint64_t weight_of(const Value& value) {
  std::uint64_t weight = 16;
  const auto add = [&](const Items& items) {
    for (const Value& item : items) weight += weight_of(item);
  };
  if (value.is_string()) weight += value.text().size();
  if (value.has_items()) add(value.items());
  if (value.is(Kind::dict)) {
    add(value.dict().keys());
    add(value.dict().values());
  }
  return weight;
}

}  // namespace

Template::Template(std::string_view source, std::string label,
                   const std::map<std::string, std::string>& constants)
    : label_(std::move(label)) {
  require(source.size() <= kLongestSource, label_, " has more than ", kLongestSource >> 10, " KiB");
  try {
    root_ = parse_template(source);
  } catch (const Error& error) {
    fail(label_, ", ", error.what());
  }
  for (const auto& [name, text] : constants) {
    constants_.set_at(constants_.keys().size(), Value::of_string(name), Value::of_string(text));
  }
}

Template::Rendered Template::render(const Value& messages, bool add_generation_prompt,
                                    std::int64_t wall_clock) const {
  Dict variables;
  variables.set(Value::of_string("messages"), messages);
  variables.set(Value::of_string("add_generation_prompt"), Value::of_bool(add_generation_prompt));
  variables.set(Value::of_string("tools"), Value::none());
  variables.set(Value::of_string("documents"), Value::none());
  for (std::size_t i = 0; i < constants_.keys().size(); ++i) {
    variables.set_at(variables.keys().size(), constants_.keys()[i], constants_.values()[i]);
  }

  const Budget budget(weight_of(messages));
  Evaluator evaluator(variables, wall_clock);
  try {
    const Text text = evaluator.render(root_);
    return {std::string(text.bytes()), text.message_ranges()};
  } catch (const Raised& raised) {
    fail(label_, ", line ", evaluator.line(),
         ": the template refuses these messages: ", raised.what());
  } catch (const Error& error) {
    fail(label_, ", line ", evaluator.line(), ": ", error.what());
  }
}

}  // namespace retain::detail::jinja
