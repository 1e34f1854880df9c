#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "retain/context.hpp"
#include "retain/error.hpp"
#include "retain/spec.hpp"
#include "retain/view.hpp"

namespace retain {

namespace detail {
class PreparedSpec;
struct StateData;
}  // namespace detail

/// Three ways to compute the same thing. A stream may change form at any token.
enum class Form {
  /// Matrix products inside a chunk, the state between chunks. Usually the fastest, and it
  /// gives the same bits however the stream is cut into calls, batched or threaded.
  chunkwise,
  /// The definition: every query against every earlier key of the call. Time T², fixed memory.
  /// Under the delta rule it takes a call in pieces of 64 tokens.
  parallel,
  /// The state updated at every token.
  recurrent,
};

class Retention;

struct StateOptions {
  std::uint64_t position = 0;  ///< Of the first token.
  /// How many tokens can be taken back. Any but 0 costs a second matrix, and the inputs of
  /// 2·max(undo, 16) tokens. The parallel form then takes a call in pieces of max(undo, 16).
  Index undo = 0;
};

/// All that one stream remembers, in a fixed size. A copy is an independent fork. One thread at a
/// time may change it.
class RETAIN_API State {
 public:
  explicit State(const Retention& op, const StateOptions& options = {});
  State(const State&);
  State(State&&) noexcept;
  State& operator=(const State&);  ///< Allocates nothing between states of one size.
  State& operator=(State&&) noexcept;
  ~State();

  /// The position of the next token.
  std::uint64_t position() const;
  /// The memory held, which never changes.
  std::size_t bytes() const;

  /// S after the last token, as [H, Dk, Dv], without the scale. The state is left untouched.
  std::vector<float> matrix() const;
  /// Goes on from S = `matrix`, [H, Dk, Dv], which decays once before the token at `position`.
  void assign(std::span<const float> matrix, std::uint64_t position);

  /// How many tokens `undo` can take back now: each token adds one, up to StateOptions::undo.
  Index undoable() const;
  /// Takes back the last tokens, to the bit: it is as if the calls had ended before them. Throws
  /// Error if they are more than `undoable()`.
  void undo(Index tokens);
  /// Forgets everything.
  void reset(std::uint64_t position = 0);

 private:
  friend struct detail::StateData;
  std::unique_ptr<detail::StateData> data_;
};

/// What the input chooses at each token. Give each if the spec asks for it, and otherwise leave it
/// empty.
struct Gates {
  View g = {};     ///< [H, T, Spec::gate_dim()]: a logarithm, from 0 down to −∞.
  View beta = {};  ///< [H, T, 1]: the delta rule's β, from 0 to 2.

  /// As View::slice. An empty one stays empty.
  Gates slice(Index first, Index count) const {
    return {g.data ? g.slice(first, count) : g, beta.data ? beta.slice(first, count) : beta};
  }
};

/// One stream's share of a batch, as in the one-stream Retention::run.
struct RetentionItem {
  State* state = nullptr;
  View q = {};
  View k = {};
  View v = {};
  MutableView out = {};
  Gates gates = {};
};

struct RetentionOptions {
  /// Shifts the grid of chunks. Give each layer its own, so that they do not all update their
  /// matrices on the same token. It changes rounding only, and states do not depend on it.
  Index chunk_offset = 0;
};

/// The operator o_m = Σ_{n ≤ m} score(m, n) · v_n, with the score that Spec defines. Equally,
///
///     S_m = diag(λ) · S_(m−1) + (R(m·θ) k_m) v_mᵀ        o_m = scale · S_mᵀ (R(m·θ) q_m)
///
/// A gate adds g_m to ln λ at token m. The delta rule writes u_m in place of v_m, where k_m is
/// turned and S′ is diag(λ) · S_(m−1):
///
///     u_m = β_m · (v_m − S′ᵀ k_m)
///
/// It is immutable and cheap to copy, and any number of threads may share it.
class RETAIN_API Retention {
 public:
  /// On the CPU, the chunkwise form folds so many tokens into the matrix at a time.
  static constexpr Index kChunkTokens = 16;

  /// Throws Error if `spec` is not valid.
  explicit Retention(const Spec& spec, const RetentionOptions& options = {});

  /// The spec, with every default filled in.
  const Spec& spec() const;

  /// Grows the context's scratch to what any call to this operator needs; after that, none
  /// allocates. The first call does this if the caller has not.
  void reserve(Context& context) const;

  /// Advances `state` by T ≥ 0 tokens. q and k [heads, T, Dk] and v [heads, T, Dv], each with the
  /// heads that Shape gives it, come unrotated and unscaled. `out` [H, T, Dv] must overlap neither
  /// them nor itself. Each of the four may have its own type and strides.
  void run(Context& context, State& state, const View& q, const View& k, const View& v,
           const MutableView& out, Form form = Form::chunkwise) const;
  /// The same with gates. A g or β that is out of range or NaN is refused, and nothing changes.
  void run(Context& context, State& state, const View& q, const View& k, const View& v,
           const Gates& gates, const MutableView& out, Form form = Form::chunkwise) const;

  /// Advances distinct streams, each by its own T and from its own position. Each gets the bits
  /// that it would get alone. No `out` may overlap a view of another item. If any item is refused,
  /// no state changes.
  void run(Context& context, std::span<const RetentionItem> batch,
           Form form = Form::chunkwise) const;

 private:
  friend class State;
  std::shared_ptr<const detail::PreparedSpec> prepared_;
  RetentionOptions options_;
};

}  // namespace retain
