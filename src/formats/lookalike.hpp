// What people hand us in place of the file that they mean.
#pragma once

#include <string>
#include <string_view>

namespace retain::detail {

/// Throws Error, saying what they are and what to do, if `bytes` start as something that is often
/// mistaken for one of a model's files.
void refuse_lookalike(std::string_view bytes, const std::string& name);

}  // namespace retain::detail
