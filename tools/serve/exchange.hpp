// The seam between the server and cpp-httplib, which reads one request and writes one response.
// The connections, their threads and every limit are ours, so that those hold with any version.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace retain::serve {

struct HttpRequest {
  std::string method;
  std::string path;
  /// Names are in lower case. The values of one that comes twice are joined by a comma.
  std::map<std::string, std::string, std::less<>> headers;

  std::optional<std::string_view> header(std::string_view name) const {
    const auto found = headers.find(name);
    if (found == headers.end()) return std::nullopt;
    return found->second;
  }
};

struct HttpResponse {
  int status = 200;
  std::string type = "application/json";
  std::string body = {};
  /// In place of `body`: gives each part of it, and nothing at its end.
  std::function<std::optional<std::string>()> next_part = {};
  std::map<std::string, std::string> headers = {};
};

class Exchange {
 public:
  virtual ~Exchange() = default;

  /// The request's line and headers.
  virtual std::string_view head() const = 0;
  /// Reads what follows them. Returns how many bytes, or 0 if no more may be read.
  virtual std::size_t read(std::span<char> buffer) = 0;
  virtual bool write(std::string_view bytes) = 0;

  /// The response if the head alone decides it, and nothing for a POST whose body is wanted.
  virtual std::optional<HttpResponse> respond_to_head(const HttpRequest& request) = 0;
  virtual HttpResponse respond_to_body(std::string body) = 0;
  /// For a request that could not be read, or that made one of the two above throw.
  virtual HttpResponse respond_to_failure(int status) = 0;
  /// Whether another request may follow the response that was given.
  virtual bool may_go_on() const = 0;
};

/// Returns whether the connection may carry another request.
using CarryOut = bool(Exchange&);

/// Loads cpp-httplib. Throws Error if it is not installed.
CarryOut* load_httplib();

}  // namespace retain::serve
