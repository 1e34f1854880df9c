#pragma once

#include <optional>
#include <string>

#include "formats/pytorch/pickle.hpp"

namespace retain::detail {

/// A number of Python's or NumPy's as text, or a list or an array of them as "[[1, 2], [3, 4]]".
/// Each number and list is taken off `budget`. Nothing for any other value, or if that runs out.
std::optional<std::string> numbers_as_text(const PickleValue& value, Index& budget);

}  // namespace retain::detail
