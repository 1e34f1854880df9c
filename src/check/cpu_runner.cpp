#include <algorithm>
#include <type_traits>

#include "base/fail.hpp"
#include "base/strings/counts.hpp"
#include "check/runner.hpp"
#include "ops/attention/cache.hpp"

namespace retain::detail {
namespace {

/// What the two operators' runs share. `Item` is one stream's share of a batch.
template <class Item>
class CpuRun : public CaseRun {
 public:
  CpuRun(Context& context, const Case& inputs)
      : CaseRun(inputs),
        context(context),
        inputs(inputs),
        batch_(inputs.streams()),
        output_(element_count(inputs.output_dims())) {}

  std::vector<float> output() override { return output_; }

 protected:
  template <class Memory>
  std::span<const Item> batch(std::vector<Memory>& memories, Index first, Index count) {
    const Extents extents = {inputs.spec.shape.heads, inputs.tokens(), inputs.spec.shape.value_dim};
    for (Index stream = 0; stream < inputs.streams(); ++stream) {
      const MutableView out(output_.data() + stream * (std::ssize(output_) / inputs.streams()),
                            extents);
      batch_[stream] = {&memories[stream], Case::view(inputs.q, stream).slice(first, count),
                        Case::view(inputs.k, stream).slice(first, count),
                        Case::view(inputs.v, stream).slice(first, count), out.slice(first, count)};
      if constexpr (std::is_same_v<Item, RetentionItem>) {
        batch_[stream].gates = inputs.gates(stream).slice(first, count);
      }
    }
    return batch_;
  }

  Context& context;
  const Case& inputs;

 private:
  std::vector<Item> batch_;
  std::vector<float> output_;
};

class RetentionRun : public CpuRun<RetentionItem> {
 public:
  RetentionRun(Context& context, const Case& inputs) : CpuRun(context, inputs), op_(inputs.spec) {
    for (Index stream = 0; stream < inputs.streams(); ++stream) {
      State& state = states_.emplace_back(op_, StateOptions{.position = inputs.position});
      if (inputs.initial_state.empty()) continue;
      state.assign(inputs.initial_matrix(stream), inputs.position);
    }
  }

  void advance(Index first, Index count, Form form) override {
    op_.run(context, batch(states_, first, count), form);
  }

  std::vector<float> final_state() override {
    std::vector<float> matrices;
    for (const State& state : states_) {
      const std::vector<float> matrix = state.matrix();
      matrices.insert(matrices.end(), matrix.begin(), matrix.end());
    }
    return matrices;
  }

 private:
  Retention op_;
  std::vector<State> states_;
};

/// A window or a block that spans the whole case hides nothing, and its ring might fill the memory.
AttentionOptions least_mask(const Case& inputs) {
  AttentionOptions options = *inputs.attention;
  options.block = std::min(options.block, std::max<Index>(1, inputs.tokens()));
  options.keep = std::min(options.keep, inputs.tokens());
  return options;
}

class AttentionRun : public CpuRun<AttentionItem> {
 public:
  AttentionRun(Context& context, const Case& inputs)
      : CpuRun(context, inputs),
        op_(inputs.spec, least_mask(inputs)),
        caches_(inputs.streams(),
                Cache(op_, {.position = inputs.position, .capacity = inputs.tokens()})) {}

  void advance(Index first, Index count, Form) override { op_.run(context, items(first, count)); }
  void skip(Index first, Index count, Form) override { append_keys(context, items(first, count)); }
  std::vector<float> final_state() override { return {}; }

 private:
  std::span<const AttentionItem> items(Index first, Index count) {
    for (Cache& cache : caches_) {
      if (first == 0 && cache.position() != inputs.position) cache.reset(inputs.position);
    }
    return batch(caches_, first, count);
  }

  Attention op_;
  std::vector<Cache> caches_;
};

class CpuRunner : public Runner {
 public:
  explicit CpuRunner(const ContextOptions& options) : context_(options) {}

  std::string name() const override { return std::string(context_.code_path()); }
  std::string describe() const override {
    return concat(name(), ", ", count_of(context_.threads(), "thread"));
  }
  bool rounds_operands(const Case&) const override { return false; }

  std::unique_ptr<CaseRun> start(const Case& inputs) override {
    if (inputs.attention) return std::make_unique<AttentionRun>(context_, inputs);
    return std::make_unique<RetentionRun>(context_, inputs);
  }

 private:
  Context context_;
};

}  // namespace

std::unique_ptr<Runner> make_cpu_runner(const ContextOptions& options) {
  return std::make_unique<CpuRunner>(options);
}

}  // namespace retain::detail
