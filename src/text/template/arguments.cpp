#include <algorithm>

#include "base/fail.hpp"
#include "text/template/builtins.hpp"

namespace retain::detail::jinja {

Arguments::Bound Arguments::bind(std::initializer_list<std::string_view> parameters,
                                 std::size_t required) const {
  if (positional.size() > parameters.size()) {
    refuse(concat("a call with more than ", parameters.size(), " arguments here"));
  }
  Bound bound = {};
  for (std::size_t i = 0; i < positional.size(); ++i) bound[i] = &positional[i];
  for (const auto& [name, value] : named) {
    const std::size_t i = std::ranges::find(parameters, name) - parameters.begin();
    if (i == parameters.size()) refuse("the argument " + in_backticks(name));
    require(bound[i] == nullptr, "the argument `", name, "` is given twice");
    bound[i] = &value;
  }
  for (std::size_t i = 0; i < required; ++i) {
    require(bound[i] != nullptr, "the argument `", parameters.begin()[i], "` is missing");
  }
  return bound;
}

Arguments Arguments::after(std::size_t count) const {
  require(count <= positional.size(), "an argument is missing");
  spend(positional.size() + named.size());
  return {{positional.begin() + static_cast<std::ptrdiff_t>(count), positional.end()}, named};
}

}  // namespace retain::detail::jinja
