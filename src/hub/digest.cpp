#include "hub/digest.hpp"

#include <openssl/evp.h>

#include <array>
#include <span>

#include "hub/shared_library.hpp"

#define RETAIN_CRYPTO(name) RETAIN_FUNCTION_OF(libcrypto(), name)

namespace retain::detail {
namespace {

const SharedLibrary& libcrypto() {
  static const SharedLibrary library(concat("libcrypto.so.", OPENSSL_SHLIB_VERSION));
  return library;
}

void require_hashed(bool succeeded) { require(succeeded, "OpenSSL cannot compute a checksum"); }

}  // namespace

Digest::Digest(Kind kind)
    : context_(RETAIN_CRYPTO(EVP_MD_CTX_new)(), RETAIN_CRYPTO(EVP_MD_CTX_free)) {
  const EVP_MD* hash = kind == Kind::sha1 ? RETAIN_CRYPTO(EVP_sha1)() : RETAIN_CRYPTO(EVP_sha256)();
  require_hashed(context_ && RETAIN_CRYPTO(EVP_DigestInit_ex)(context_.get(), hash, nullptr) == 1);
}

Digest& Digest::add(std::string_view bytes) {
  require_hashed(RETAIN_CRYPTO(EVP_DigestUpdate)(context_.get(), bytes.data(), bytes.size()) == 1);
  return *this;
}

std::string Digest::finish() {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes = {};
  unsigned length = 0;
  require_hashed(RETAIN_CRYPTO(EVP_DigestFinal_ex)(context_.get(), bytes.data(), &length) == 1);
  std::string text;
  for (const unsigned char byte : std::span(bytes).first(length)) {
    text += {kDigits[byte >> 4], kDigits[byte & 15]};
  }
  return text;
}

}  // namespace retain::detail
