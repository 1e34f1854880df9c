#include "serve/listener.hpp"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>

#include <array>
#include <memory>
#include <tuple>

#include "base/fail.hpp"

namespace retain::serve {
namespace {

using detail::concat;

std::pair<std::string, std::string> address_and_port(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host = {};
  std::array<char, NI_MAXSERV> port = {};
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), port.data()};
}

}  // namespace

bool is_address(const std::string& host) {
  in6_addr address = {};
  return inet_pton(AF_INET, host.c_str(), &address) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

bool is_loopback_address(const std::string& host) {
  return is_address(host) && (host.starts_with("127.") || host == "::1");
}

Listener::Listener(const std::string& host, int port, bool may_be_remote) {
  addrinfo wanted = {};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  // Where it also means ::1, clients that try only IPv4 would not find it.
  const std::string name = host == "localhost" ? "127.0.0.1" : host;
  const int failure = getaddrinfo(name.c_str(), concat(port).c_str(), &wanted, &found);
  detail::require(failure == 0, "cannot listen on '", host, "': ", gai_strerror(failure));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  std::tie(address_, port_) = address_and_port(found->ai_addr, found->ai_addrlen);
  detail::require(is_loopback() || may_be_remote, "other machines could reach ", host,
                  ", so it needs a key; set RETAIN_API_KEY");

  socket_.reset(::socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(socket(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  setsockopt(socket(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));  // Connections inherit it.
  socklen_t size = found->ai_addrlen;
  const bool listens = socket() >= 0 && bind(socket(), found->ai_addr, size) == 0 &&
                       listen(socket(), SOMAXCONN) == 0 &&
                       getsockname(socket(), found->ai_addr, &size) == 0;
  detail::require_system(listens, "listen on", url());
  std::tie(address_, port_) = address_and_port(found->ai_addr, size);
}

std::string Listener::url() const {
  const bool is_ipv6 = address_.find(':') != std::string::npos;
  return concat("http://", is_ipv6 ? concat("[", address_, "]") : address_, ":", port_);
}

}  // namespace retain::serve
