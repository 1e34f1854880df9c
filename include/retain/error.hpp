#pragma once

#include <stdexcept>

#include "retain/export.h"

namespace retain {

/// A bad argument or file. The message names the cause, and the object that the
/// call was made on is as it was before.
class RETAIN_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace retain
