#pragma once

#include <dlfcn.h>

#include <string>

#include "base/fail.hpp"

namespace retain::detail {

/// A library that is opened once it is needed, and stays open. Linked as usual, libcurl and the
/// thirty that it brings would slow the start of every command, and be needed wherever it is
/// copied.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name)
      : name_(name), handle_(dlopen(name.c_str(), RTLD_LAZY)) {
    if (handle_ == nullptr) fail("downloading needs ", name, "; install it (", dlerror(), ")");
  }

  template <class Function>
  Function* find(const char* function) const {
    void* address = dlsym(handle_, function);
    require(address != nullptr, name_, " has no ", function, "; install a newer one");
    return reinterpret_cast<Function*>(address);
  }

 private:
  std::string name_;
  void* handle_;
};

/// The function `name` of `library`, with the type that its header gives it.
#define RETAIN_FUNCTION_OF(library, name) (library).find<decltype(name)>(#name)

}  // namespace retain::detail
