// One request and its reply, by libcurl. Redirects and retries are left to the caller.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace retain::detail {

struct Url {
  /// Empty unless `text`, which may be relative to `base`, is an http or https address.
  static std::optional<Url> parse(const std::string& text, const Url* base = nullptr);
  /// `text` as one step of a path.
  static std::string escape(const std::string& text);

  std::string text;
  /// The scheme, host and port. Messages show no more, as the rest may hold a password or
  /// signature.
  std::string origin;
};

struct Reply {
  enum class Fault { none, unreachable, untrusted, interrupted };

  /// Empty if there is none. `name` is in lower case.
  std::string header(const std::string& name) const;
  bool is_success() const { return status == 200 || status == 206; }
  bool is_redirect() const { return status / 100 == 3 && headers.contains("location"); }

  std::string origin;
  long status = 0;
  std::map<std::string, std::string> headers = {};
  Fault fault = Fault::none;
  std::string reason = {};  ///< For the fault.
};

/// The decimal number that `text` starts with.
std::optional<std::uint64_t> leading_number(std::string_view text);
std::string_view without_blanks(std::string_view text);

class Http {
 public:
  /// Takes each piece of a successful reply's body, and returns whether to go on.
  using Receiver = std::function<bool(const Reply& reply, std::string_view piece)>;

  /// A request is interrupted once nothing has come for `idle_seconds`. `certificates` is a file of
  /// those to trust, or empty for the system's.
  Http(long idle_seconds, const std::string& certificates);

  /// GET, or with no receiver HEAD. What the receiver throws is passed on.
  Reply request(const Url& url, const std::vector<std::string>& headers, const Receiver& receiver);

 private:
  std::unique_ptr<void, void (*)(void*)> handle_;
};

}  // namespace retain::detail
