#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "retain/error.hpp"

namespace retain {

namespace detail {
class Workers;
}

/// The kernels as compiled for one instruction set.
struct CodePath {
  std::string_view name;   ///< As "avx2" or "neon".
  bool supported = false;  ///< Whether this processor can run it.
};

/// The code paths in this build, fastest first.
RETAIN_API std::vector<CodePath> code_paths();

/// The host's threads, in place of the context's own.
struct Executor {
  /// Must call `task(job, i)` once for each i below `count`, and return when all have returned. Any
  /// threads and any order will do, one after another too. `count` is at most the context's
  /// threads.
  void (*run)(void* user, int count, void (*task)(void* job, int index), void* job) = nullptr;
  void* user = nullptr;
};

struct ContextOptions {
  /// The caller is one of them, so 1 starts no thread. 0 means one for each core, within the
  /// CPU quota of the process's control groups.
  int threads = 1;
  /// If empty, the environment's RETAIN_CODE_PATH; without that, the fastest one supported.
  std::string code_path = {};
  /// With one, the context starts no thread, and `threads` is how many tasks it hands over at once.
  Executor executor = {};
  /// If not 0, at most so many tokens or frames go through a model at once, and longer calls are
  /// cut. A lower limit needs less memory, and reads the weights more often.
  int block_limit = 0;
};

/// Threads and scratch memory. It serves any operator or model, for one caller at a time, and
/// nothing in it carries over from one call to the next.
class RETAIN_API Context {
 public:
  Context();
  explicit Context(const ContextOptions& options);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  int threads() const;
  std::string_view code_path() const;

 private:
  friend class detail::Workers;
  std::unique_ptr<detail::Workers> workers_;
};

}  // namespace retain
