#pragma once

#include <cstddef>

#include "retain/files.hpp"

namespace retain::detail {

/// So much of a file's start tells its format.
constexpr std::size_t kTellingBytes = 512;

bool holds_tensors(FileKind kind);

}  // namespace retain::detail
