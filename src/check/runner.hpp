// Where a case runs. `apply`, `bench op` and every check reach the operators through this alone.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/fail.hpp"
#include "check/case.hpp"

namespace retain::detail {

/// A case's streams and their output, ready to go through the public API.
class CaseRun {
 public:
  explicit CaseRun(const Case& inputs) : tokens_(inputs.tokens()) {}
  virtual ~CaseRun() = default;

  /// Hands tokens [first, first + count) of every stream over in one call. It may return before
  /// the work is done. `count` may be 0, and attention has no use for `form`.
  virtual void advance(Index first, Index count, Form form) = 0;
  /// The same where nobody will read the outputs of those tokens.
  virtual void skip(Index first, Index count, Form form) { advance(first, count, form); }
  /// Returns once all calls are done.
  virtual void wait() {}

  // Both wait.
  virtual std::vector<float> output() = 0;       ///< [B, H, T, Dv]
  virtual std::vector<float> final_state() = 0;  ///< [B, H, Dk, Dv], or empty for attention

  /// Runs every token, `feed` in each call, or all in one if that is 0, and waits. If this is done
  /// again, states carry on, but attention's caches start again when token 0 is handed over.
  void run(Form form, Index feed = 0) {
    for (Index first = 0, count = 0; first < tokens_; first += count) {
      count = feed == 0 || feed > tokens_ - first ? tokens_ - first : feed;
      advance(first, count, form);
    }
    wait();
  }

 private:
  Index tokens_;
};

class Runner {
 public:
  virtual ~Runner() = default;

  /// One word for the names of checks: a code path, or "cuda".
  virtual std::string name() const = 0;
  /// As "avx2, 2 threads".
  virtual std::string describe() const = 0;
  /// Whether this case's products take 16-bit operands. If not, chunkwise retention and attention
  /// give the same bits however a stream is cut, and a NaN never reaches an earlier output.
  virtual bool rounds_operands(const Case& inputs) const = 0;

  /// The case and the runner must outlive what it returns.
  virtual std::unique_ptr<CaseRun> start(const Case& inputs) = 0;
};

struct Outcome {
  std::vector<float> output;
  std::vector<float> state;
};

inline Outcome run_case(Runner& runner, const Case& inputs, Form form, Index feed = 0) {
  const auto run = runner.start(inputs);
  run->run(form, feed);
  return {run->output(), run->final_state()};
}

std::unique_ptr<Runner> make_cpu_runner(const ContextOptions& options);
/// Throws Error, saying what is missing, if CUDA cannot run here.
std::unique_ptr<Runner> make_cuda_runner();

inline std::unique_ptr<Runner> make_runner(const CheckOptions& options) {
  require(options.feed >= 0, "feed must be at least 0, not ", options.feed);
  return options.backend == Backend::cuda ? make_cuda_runner()
                                          : make_cpu_runner({.threads = options.threads});
}

}  // namespace retain::detail
