// What people hand us in place of the file that they mean.
#pragma once

#include <string>
#include <string_view>

namespace retain::detail {

/// Throws Error, saying what they are and what to do, if `bytes` start as something that is often
/// mistaken for one of a model's files.
void refuse_lookalike(std::string_view bytes, const std::string& name);

/// The same for the start of a text, which may hold any bytes at all unless they are UTF-16, UTF-32
/// or gzip.
void refuse_encoded_text(std::string_view bytes, const std::string& name);

}  // namespace retain::detail
