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
struct PreparedAttention;
struct CacheData;
}  // namespace detail

/// Which keys n ≤ m the query at position m sees, with B = AttentionOptions::block.
enum class Mask {
  causal,     ///< All of them.
  window,     ///< The last B, its own included: n > m − B.
  blockwise,  ///< Its own block and the whole block before it: ⌊n/B⌋ ≥ ⌊m/B⌋ − 1.
};

struct AttentionOptions {
  Mask mask = Mask::causal;
  Index block = 0;  ///< At least 1 for a window or blocks, and 0 for the causal mask.
  /// [H], or empty for none. −slope·(m − n) is added to each score, after the scale.
  std::vector<double> alibi_slopes = {};
  /// K, with a window: the keys n < K stay in sight too, at distance min(m, K + B − 1) − n, which
  /// also takes the place of m − n in the turn, the decay and the bias. Here m and n count from a
  /// cache's first token, whatever its position.
  Index keep = 0;

  bool operator==(const AttentionOptions&) const = default;
};

/// The usual slopes, which for a power of two of heads are 2^(−8/H), 2^(−16/H), … 2^(−8).
RETAIN_API std::vector<double> alibi_slopes(Index heads);

class Attention;

struct CacheOptions {
  std::uint64_t position = 0;  ///< Of the first token.
  Index capacity = 0;  ///< With the causal mask, how many tokens fit. Other masks need none.
  Index undo = 0;      ///< With a window or blocks, how many tokens can be taken back.
};

/// The keys and values that one stream's later queries can still see. With a window or blocks it
/// has a fixed size and runs for ever. A copy is an independent fork. One thread at a time may
/// change it.
class RETAIN_API Cache {
 public:
  explicit Cache(const Attention& op, const CacheOptions& options = {});
  Cache(const Cache&);
  Cache(Cache&&) noexcept;
  Cache& operator=(const Cache&);  ///< Allocates nothing between caches of one size.
  Cache& operator=(Cache&&) noexcept;
  ~Cache();

  /// The position of the next token.
  std::uint64_t position() const;
  /// The memory held, which only `reserve` changes.
  std::size_t bytes() const;

  /// With the causal mask, makes room for `tokens` in all. Otherwise there is nothing to do.
  void reserve(Index tokens);

  /// How many tokens `undo` can take back now.
  Index undoable() const;
  /// Takes back the last tokens, to the bit. Throws Error if they are more than `undoable()`.
  void undo(Index tokens);
  /// Forgets everything.
  void reset(std::uint64_t position = 0);

 private:
  friend struct detail::CacheData;
  RETAIN_INTERNAL explicit Cache(std::unique_ptr<detail::CacheData> data);

  std::unique_ptr<detail::CacheData> data_;
};

/// One stream's share of a batch, as in the one-stream Attention::run.
struct AttentionItem {
  Cache* cache = nullptr;
  View q = {};
  View k = {};
  View v = {};
  MutableView out = {};
};

/// The operator o_m = Σ_n softmax_n(score(m, n)) · v_n over the keys that the mask lets through,
/// with the score that Spec defines. Spec::xpos and Spec::rope give those encodings, and with a
/// rotary_dim of 0 there is none but ALiBi's.
///
/// It gives the same bits however the stream is cut into calls, batched or threaded. It is
/// immutable and cheap to copy, and any number of threads may share it.
class RETAIN_API Attention {
 public:
  /// Throws Error if `spec` or `options` is not valid.
  explicit Attention(const Spec& spec, const AttentionOptions& options = {});

  /// The spec, with every default filled in.
  const Spec& spec() const;
  const AttentionOptions& options() const;

  /// Grows the context's scratch to what any call to this operator needs; after that, none
  /// allocates. The first call does this if the caller has not.
  void reserve(Context& context) const;

  /// Advances `cache` by T ≥ 0 tokens. The views are those of Retention::run. Throws Error if a
  /// causal cache has no room for them.
  void run(Context& context, Cache& cache, const View& q, const View& k, const View& v,
           const MutableView& out) const;

  /// Advances distinct streams, each by its own T and from its own position. No `out` may overlap
  /// a view of another item. If any item is refused, no cache changes.
  void run(Context& context, std::span<const AttentionItem> batch) const;

 private:
  friend class Cache;
  friend struct detail::CacheData;
  std::shared_ptr<const detail::PreparedAttention> prepared_;
};

}  // namespace retain
