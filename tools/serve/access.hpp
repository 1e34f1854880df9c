// Who may use the server.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace retain::serve {

/// Each key is a tenant. With none, everybody is the one tenant.
class Keys {
 public:
  /// From keys with commas between them. Throws Error if one could not be sent in a header.
  explicit Keys(std::string_view list);

  bool are_needed() const { return !keys_.empty(); }
  /// Names that stay with their keys from run to run, and can be written to files.
  const std::vector<std::string>& tenants() const { return tenants_; }
  /// Whose `Authorization` header this is. The time that it takes tells nothing of any key.
  std::optional<std::size_t> find(std::string_view authorization) const;

 private:
  std::vector<std::string> keys_;
  std::vector<std::string> tenants_;
};

/// The names that the server answers to. A web page can point a name of its own at this machine,
/// but cannot hide that name.
class Hosts {
 public:
  Hosts(bool is_loopback, std::vector<std::string> names);

  /// `host` is a `Host` header.
  bool includes(std::string_view host) const;

 private:
  bool is_loopback_;
  std::vector<std::string> names_;
};

/// Whether a browser's `Origin` is the server's own page, perhaps through a proxy that adds TLS.
bool is_same_origin(std::string_view origin, std::string_view host);

}  // namespace retain::serve
