// retain's operators with xPos's default tables, as contenders.py calls them through ctypes.
#include <utility>
#include <vector>

#include "contender.hpp"
#include "ops/attention/cache.hpp"
#include "retain/attention.hpp"
#include "retain/retention.hpp"

namespace {

using retain::Index;

/// Streams that have a `Memory` each, and take the same arrays again at every step.
template <class Op, class Memory, class Item>
struct Streams : Contender {
  Streams(const Problem& problem, Op of_op, Memory first)
      : context({.threads = static_cast<int>(problem.threads)}), op(std::move(of_op)) {
    memories.assign(problem.streams - 1, first);
    memories.push_back(std::move(first));
    const retain::Extents keys = {problem.heads, problem.tokens, problem.key_dim};
    const retain::Extents values = {problem.heads, problem.tokens, problem.value_dim};
    for (Index s = 0; s < problem.streams; ++s) {
      const Index row = s * problem.heads * problem.tokens;
      batch.push_back({&memories[s],
                       {problem.q + row * problem.key_dim, keys},
                       {problem.k + row * problem.key_dim, keys},
                       {problem.v + row * problem.value_dim, values},
                       {problem.out + row * problem.value_dim, values}});
    }
  }

  std::size_t bytes() const override { return memories.size() * memories[0].bytes(); }

  retain::Context context;
  Op op;
  std::vector<Memory> memories;
  std::vector<Item> batch;
};

struct Retention : Streams<retain::Retention, retain::State, retain::RetentionItem> {
  Retention(const Problem& problem, const retain::Retention& of_op)
      : Streams(problem, of_op, retain::State(of_op)) {}

  void step() override { op.run(context, batch, form); }

  retain::Form form = retain::Form::chunkwise;
};

struct Attention : Streams<retain::Attention, retain::Cache, retain::AttentionItem> {
  Attention(const Problem& problem, const retain::Attention& of_op, Index of_depth)
      : Streams(problem, of_op, retain::Cache(of_op, {.capacity = of_depth + problem.tokens})),
        depth(of_depth) {}

  /// Computing a long context would take days. Its keys and values stay zero instead, and are read
  /// and multiplied as any others would be.
  void step() override {
    for (retain::Cache& cache : memories) retain::detail::CacheData::of(&cache)->tokens = depth;
    op.run(context, batch);
  }

  Index depth;
};

retain::Shape shape_of(const Problem& problem) {
  return {problem.heads, problem.key_dim, problem.value_dim};
}

}  // namespace

/// Arrays are [streams, heads, tokens, channels]. Each step goes on from the last. If `staggered`,
/// stream s starts at position s.
RACE_EXPORT Contender* open_retention(const Problem* problem, Index staggered, Index form) {
  const retain::Retention op(retain::Spec::xpos_retention(shape_of(*problem)));
  auto* contender = new Retention(*problem, op);
  for (Index s = 0; s < problem->streams && staggered != 0; ++s) contender->memories[s].reset(s);
  contender->form = static_cast<retain::Form>(form);
  return contender;
}

/// The same for one stream whose arrays hold bfloat16.
RACE_EXPORT Contender* open_bfloat16(const Problem* problem) {
  const retain::Retention op(retain::Spec::xpos_retention(shape_of(*problem)));
  auto* contender = new Retention(*problem, op);
  retain::RetentionItem& item = contender->batch[0];
  item.q.dtype = item.k.dtype = item.v.dtype = item.out.dtype = retain::DType::bf16;
  return contender;
}

/// The same for one stream with no tables, with g of `gate_dim` channels, and β unless that is
/// null.
RACE_EXPORT Contender* open_gated(const Problem* problem, const float* g, const float* beta,
                                  Index gate_dim) {
  const retain::Gate gate = gate_dim == 1 ? retain::Gate::head : retain::Gate::channel;
  const retain::Retention op(retain::Spec::gated(shape_of(*problem), gate, beta != nullptr));
  auto* contender = new Retention(*problem, op);
  retain::Gates& gates = contender->batch[0].gates;
  gates.g = {g, {problem->heads, problem->tokens, gate_dim}};
  if (beta != nullptr) gates.beta = {beta, {problem->heads, problem->tokens, 1}};
  return contender;
}

/// The same arrays. Each step starts after `depth` tokens.
RACE_EXPORT Contender* open_attention(const Problem* problem, Index depth) {
  return new Attention(*problem, retain::Attention(retain::Spec::xpos(shape_of(*problem))), depth);
}

/// Empty if the one asked for cannot run.
RACE_EXPORT const char* code_path() {
  try {
    return retain::Context().code_path().data();
  } catch (const retain::Error&) {
    return "";
  }
}

// These serve ggml's contender too.
RACE_EXPORT void run(Contender* contender, Index steps) {
  for (Index i = 0; i < steps; ++i) contender->step();
}
RACE_EXPORT std::size_t bytes(const Contender* contender) { return contender->bytes(); }
RACE_EXPORT void destroy(Contender* contender) { delete contender; }
