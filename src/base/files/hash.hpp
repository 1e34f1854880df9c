#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace retain::detail {

/// XXH3 of 64 bits, with no seed, over bytes that come in pieces.
class Hash {
 public:
  Hash();
  ~Hash();

  void add(std::string_view bytes);
  std::uint64_t value() const;

 private:
  struct Progress;
  std::unique_ptr<Progress> progress_;
};

}  // namespace retain::detail
