#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "retain/error.hpp"

namespace retain {

namespace detail {
class Engine;
}

/// The kernels as compiled for one instruction set.
struct CodePath {
  std::string_view name;   ///< As "avx2" or "neon".
  bool supported = false;  ///< Whether this processor can run it.
};

/// The code paths in this build, fastest first.
std::vector<CodePath> code_paths();

struct ContextOptions {
  /// The caller is one of them, so 1 starts no thread. 0 means one for each core.
  int threads = 1;
  /// If empty, the environment's RETAIN_CODE_PATH; without that, the fastest one supported.
  std::string code_path = {};
};

/// Threads and scratch memory. It serves any operator or model, for one caller at a time, and
/// nothing in it carries over from one call to the next.
class Context {
 public:
  Context();
  explicit Context(const ContextOptions& options);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  int threads() const;
  std::string_view code_path() const;

 private:
  friend class detail::Engine;
  std::unique_ptr<detail::Engine> engine_;
};

}  // namespace retain
