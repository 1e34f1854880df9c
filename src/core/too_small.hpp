#pragma once

#include "retain/error.hpp"

namespace retain::detail {

/// A buffer or memory that the caller supplied. The C API gives this a status of its own.
struct TooSmall : Error {
  using Error::Error;
};

}  // namespace retain::detail
