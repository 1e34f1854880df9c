#pragma once

#include <string>

#include "base/files/file.hpp"

namespace retain::serve {

/// Whether `host` is an IPv4 or IPv6 address, written in numbers.
bool is_address(const std::string& host);
bool is_loopback_address(const std::string& host);

/// A socket that listens, and does not block.
class Listener {
 public:
  /// Port 0 is any that is free. Throws Error before it listens if the address is not the loopback
  /// and `may_be_remote` is false.
  Listener(const std::string& host, int port, bool may_be_remote);

  int socket() const { return socket_.get(); }
  void close() { socket_.reset(-1); }
  bool is_loopback() const { return is_loopback_address(address_); }
  /// As "http://127.0.0.1:8080".
  std::string url() const;

 private:
  detail::Descriptor socket_;
  std::string address_;
  std::string port_;
};

}  // namespace retain::serve
