// Errors to which the C API gives a status of their own.
#pragma once

#include "retain/error.hpp"

namespace retain::detail {

/// A file or a buffer cannot be read or written.
struct BadData : Error {
  using Error::Error;
};

/// A buffer or memory that the caller supplied.
struct TooSmall : Error {
  using Error::Error;
};

/// A GPU's memory is full.
struct NoDeviceMemory : Error {
  using Error::Error;
};

/// Causal attention has no room for more tokens.
struct TokenLimit : Error {
  using Error::Error;
};

}  // namespace retain::detail
