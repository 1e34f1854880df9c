#pragma once

#include <string>

#include "retain/error.hpp"

namespace retain::detail::openai {

/// An error as OpenAI's API reports it.
class Refusal : public Error {
 public:
  /// `parameter` is the one at fault, if any is. Without a `code`, the status may imply one.
  Refusal(int status, const std::string& message, std::string parameter = {},
          std::string code = {});

  int status() const { return status_; }
  std::string body() const;

 private:
  int status_;
  std::string parameter_;
  std::string code_;
};

}  // namespace retain::detail::openai
