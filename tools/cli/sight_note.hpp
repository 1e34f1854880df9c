#pragma once

#include "retain/stream.hpp"

namespace retain::cli {

/// Says once, on standard error, that a stream has passed its model's trained length.
class SightNote {
 public:
  void follow(const Stream& stream);

 private:
  bool is_given_ = false;
};

}  // namespace retain::cli
