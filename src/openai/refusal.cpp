#include "openai/refusal.hpp"

#include <utility>

#include "formats/json_text.hpp"

namespace retain::detail::openai {
namespace {

const char* error_type(int status) {
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

std::string text_or_null(const std::string& text) {
  return text.empty() ? "null" : json_text(text);
}

}  // namespace

Refusal::Refusal(int status, const std::string& message, std::string parameter, std::string code)
    : Error(message), status_(status), parameter_(std::move(parameter)), code_(std::move(code)) {
  if (status == 401) code_ = "invalid_api_key";
  if (status == 429) code_ = "rate_limit_exceeded";
}

std::string Refusal::body() const {
  return concat(R"({"error":{"message":)", json_text(std::string(what())), R"(,"type":")",
                error_type(status_), R"(","param":)", text_or_null(parameter_), R"(,"code":)",
                text_or_null(code_), "}}");
}

}  // namespace retain::detail::openai
