#pragma once

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;  // NOLINT(readability-identifier-naming)

namespace retain::detail {

/// A cryptographic hash of bytes that come in pieces, by OpenSSL.
class Digest {
 public:
  enum class Kind { sha1, sha256 };

  explicit Digest(Kind kind);

  Digest& add(std::string_view bytes);
  /// In lower-case hexadecimal. Nothing can be added afterwards.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace retain::detail
