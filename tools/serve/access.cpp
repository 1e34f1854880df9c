#include "serve/access.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.hpp"
#include "base/files/hash.hpp"
#include "base/strings/lower_case.hpp"
#include "serve/listener.hpp"

namespace retain::serve {
namespace {

std::string_view without_spaces(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

/// Takes a time that depends only on the length of `given`.
bool is_key(std::string_view given, std::string_view key) {
  volatile std::size_t difference = given.size() ^ key.size();
  for (std::size_t index = 0; index < given.size(); ++index) {
    difference = difference | static_cast<unsigned char>(given[index] ^ key[index % key.size()]);
  }
  return difference == 0;
}

/// Without the port.
std::string name_in_host(std::string_view host) {
  const std::size_t colon = host.find_last_not_of("0123456789");
  if (colon != std::string_view::npos && host[colon] == ':') host = host.substr(0, colon);
  const bool is_ipv6 = host.starts_with('[') && host.ends_with(']');
  return detail::lower_case(is_ipv6 ? host.substr(1, host.size() - 2) : host);
}

}  // namespace

Keys::Keys(std::string_view list) {
  if (list.empty()) tenants_.emplace_back();
  for (std::size_t start = 0; start < list.size();) {
    const std::size_t end = std::min(list.find(',', start), list.size());
    const std::string_view key = without_spaces(list.substr(start, end - start));
    start = end + 1;
    // Some versions of cpp-httplib take % in a header for an escape.
    const auto is_plain = [](char letter) {
      return letter > ' ' && letter <= '~' && letter != '%';
    };
    detail::require(!key.empty() && std::ranges::all_of(key, is_plain),
                    "RETAIN_API_KEY must hold keys of printable ASCII, without spaces or %, and "
                    "with commas between them");
    if (std::ranges::find(keys_, key) != keys_.end()) continue;
    keys_.emplace_back(key);
    detail::Hash hash;
    hash.add(key);
    tenants_.push_back(detail::concat("key-", hash.value()));
  }
}

std::optional<std::size_t> Keys::find(std::string_view authorization) const {
  constexpr std::string_view kScheme = "bearer ";
  if (!are_needed()) return 0;
  if (detail::lower_case(authorization.substr(0, kScheme.size())) != kScheme) return std::nullopt;
  const std::string_view given = without_spaces(authorization.substr(kScheme.size()));
  std::optional<std::size_t> found;
  for (std::size_t index = 0; index < keys_.size(); ++index) {
    if (is_key(given, keys_[index])) found = index;
  }
  return found;
}

Hosts::Hosts(bool is_loopback, std::vector<std::string> names)
    : is_loopback_(is_loopback), names_(std::move(names)) {
  names_.emplace_back("localhost");
  std::array<char, 256> own = {};
  if (!is_loopback && gethostname(own.data(), own.size() - 1) == 0) names_.emplace_back(own.data());
  for (std::string& name : names_) {
    detail::require(name.find('/') == std::string::npos, "--allow-host takes a name, not a URL");
    name = name_in_host(name);
  }
}

bool Hosts::includes(std::string_view host) const {
  const std::string name = name_in_host(host);
  if (is_loopback_ ? is_loopback_address(name) : is_address(name)) return true;
  return !name.empty() && std::ranges::find(names_, name) != names_.end();
}

bool is_same_origin(std::string_view origin, std::string_view host) {
  const std::string given = detail::lower_case(origin);
  return given == "http://" + detail::lower_case(host) ||
         given == "https://" + detail::lower_case(host);
}

}  // namespace retain::serve
