// Text passes through a chain of stages on its way to becoming tokens.
//
// A stretch is the text between two added tokens. Each stage has a method feed(text, is_last, …),
// which takes the next part of a stretch, passes on what later parts cannot change, and holds the
// rest. A part may be empty, and never ends within a character. Stages are cheap to make, and a
// copy of one can take its place.
#pragma once

#include <functional>
#include <string_view>

namespace retain::detail {

using NextStage = std::function<void(std::string_view text, bool is_last)>;

}  // namespace retain::detail
