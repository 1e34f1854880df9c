// Long runs against the float64 reference. It exits with 1 if one misses its bound.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <random>
#include <string>

#include "base/names.hpp"
#include "check/error_measures.hpp"
#include "reference/retention.hpp"
#include "retain/retention.hpp"

namespace retain {
namespace {

constexpr Shape kShape = {.heads = 1, .key_dim = 16, .value_dim = 16};
constexpr Index kChannels = 16;
constexpr double kMostError = 1e-4;

/// Tokens of zero mean that never repeat.
class Block {
 public:
  explicit Block(Index tokens)
      : extents_{1, tokens, kChannels}, inputs_(3 * size()), output_(size()) {}

  /// Each 64 random bits make four numbers, or drawing would take far longer than the operator.
  void draw(std::mt19937_64& engine) {
    for (std::size_t i = 0; i < inputs_.size(); i += 4) {
      const std::uint64_t bits = engine();
      for (int part = 0; part < 4; ++part) {
        const auto number = static_cast<float>(static_cast<std::int16_t>(bits >> 16 * part));
        inputs_[i + part] = (number + 0.5F) / 20000;
      }
    }
  }

  void run(const Retention& op, Context& context, State& state, Form form, Index feed) {
    const MutableView out(output_.data(), extents_);
    for (Index first = 0; first < extents_.tokens; first += feed) {
      op.run(context, state, input(0).slice(first, feed), input(1).slice(first, feed),
             input(2).slice(first, feed), out.slice(first, feed), form);
    }
  }

  reference::Inputs inputs(std::uint64_t position, std::span<const float> matrix = {}) const {
    return {input(0), input(1), input(2), position, matrix};
  }
  std::span<const float> output() const { return output_; }

 private:
  Index size() const { return extents_.tokens * kChannels; }
  View input(Index which) const { return {&inputs_[which * size()], extents_}; }

  Extents extents_;
  std::vector<float> inputs_;
  std::vector<float> output_;
};

/// As the system counts it page by page.
long resident_kibibytes() {
  std::ifstream totals("/proc/self/smaps_rollup");
  std::string word;
  while (totals >> word && word != "Rss:") continue;
  long size = 0;
  totals >> size;
  return size;
}

/// The slowest pair keeps e⁻⁵⁰ of a token after one block, so the reference needs only the last.
bool soak() {
  constexpr Index kBlockTokens = 500'000;
  constexpr Index kParts = 10;
  constexpr Index kPartTokens = 100'000'000;
  constexpr Index kCompared = 4096 * kChannels;
  Spec spec = Spec::xpos(kShape);
  for (double& log_decay : spec.log_decay) log_decay -= 1e-4;
  const Retention op(spec);
  Context context;
  State state(op);
  Block block(kBlockTokens);
  std::mt19937_64 engine;

  std::puts("| Tokens | Million tokens/s | Resident memory |\n|---|---|---|");
  for (Index part = 1; part <= kParts; ++part) {
    std::chrono::duration<double> time{};
    for (Index done = 0; done < kPartTokens; done += kBlockTokens) {
      block.draw(engine);
      const auto start = std::chrono::steady_clock::now();
      block.run(op, context, state, Form::chunkwise, 1000);
      time += std::chrono::steady_clock::now() - start;
    }
    std::printf("| %.0e | %.2f | %ld KiB |\n", static_cast<double>(state.position()),
                kPartTokens / time.count() / 1e6, resident_kibibytes());
    std::fflush(stdout);
  }
  const auto truth = reference::retention(spec, block.inputs(state.position() - kBlockTokens));
  const double error = detail::relative_error(block.output().last(kCompared),
                                              std::span(truth.output).last(kCompared));
  std::printf("\nThe last 4,096 outputs are within %.1e of the reference.\n\n", error);
  return error <= kMostError;
}

/// Prints each form's error over the last 4,096 of 2²⁴ outputs, and returns the chunkwise form's.
double drift(double log_decay) {
  constexpr Index kBlockTokens = 4096;
  constexpr Index kTokens = Index{1} << 24;
  Spec spec = Spec::rope(kShape);
  spec.log_decay.assign(spec.log_decay.size(), log_decay);
  const Retention op(spec);
  Context context;
  std::vector<State> states(detail::kForms.size(), State(op));
  Block block(kBlockTokens);
  std::mt19937_64 engine;

  // The reference starts from a float32 matrix, so its blocks are summed here, in float64.
  std::vector<double> matrix(kChannels * kChannels);
  for (Index done = 0; done < kTokens - kBlockTokens; done += kBlockTokens) {
    block.draw(engine);
    for (std::size_t i = 0; i < states.size(); ++i) {
      block.run(op, context, states[i], detail::kForms[i].second, 256);
    }
    const std::vector<double> added = reference::retention(spec, block.inputs(done)).matrix;
    for (std::size_t i = 0; i < matrix.size(); ++i) {
      matrix[i] = std::exp(log_decay * kBlockTokens) * matrix[i] + added[i];
    }
  }

  block.draw(engine);
  const std::vector<float> rounded(matrix.begin(), matrix.end());
  const auto truth = reference::retention(spec, block.inputs(kTokens - kBlockTokens, rounded));
  double chunkwise_error = NAN;
  std::printf("| %g |", log_decay);
  for (std::size_t i = 0; i < states.size(); ++i) {
    const Form form = detail::kForms[i].second;
    block.run(op, context, states[i], form, 256);
    const double error = detail::relative_error(block.output(), std::span(truth.output));
    if (form == Form::chunkwise) chunkwise_error = error;
    std::printf(" %.1e |", error);
  }
  std::puts("");
  std::fflush(stdout);
  return chunkwise_error;
}

}  // namespace
}  // namespace retain

int main() try {
  bool holds = retain::soak();
  std::puts("| ln λ | Parallel | Chunkwise | Recurrent |\n|---|---|---|---|");
  for (const double log_decay : {0.0, -1e-9, -3e-8, -1e-6, -1e-4, -1e-2, -1.0, -50.0, -HUGE_VAL}) {
    holds = retain::drift(log_decay) <= retain::kMostError && holds;
  }
  return holds ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
