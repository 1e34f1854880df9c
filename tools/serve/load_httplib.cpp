// Linked as usual, Debian's cpp-httplib would start OpenSSL for every command, which makes a short
// `generate` a seventh slower, and would be needed wherever the program is copied. So the program
// carries the code that uses it as a module, and opens that only to serve.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fail.hpp"
#include "base/files/file.hpp"
#include "serve/embedded.hpp"
#include "serve/exchange.hpp"

namespace retain::serve {

CarryOut* load_httplib() {
  const detail::Descriptor file(memfd_create("retain-httplib", MFD_CLOEXEC));
  for (std::string_view rest = httplib_module(); !rest.empty();) {
    const ssize_t written = file.get() < 0 ? -1 : write(file.get(), rest.data(), rest.size());
    detail::require_system(written > 0, "write", "the server's module to a file in memory");
    rest.remove_prefix(written);
  }
  void* handle = dlopen(detail::concat("/proc/self/fd/", file.get()).c_str(), RTLD_NOW);
  if (handle == nullptr) detail::fail("serving needs cpp-httplib; install it (", dlerror(), ")");
  return reinterpret_cast<CarryOut*>(dlsym(handle, "retain_carry_out"));
}

}  // namespace retain::serve
