// The products of a chunk of 16 tokens, which the parallel form with gates is made of.
// With Λ(n, m] the product of λ over the tokens after n and up to m, every factor is such a Λ, and
// comes from those tokens' gates alone. None is divided by another, so no gate is too steep.
#pragma once

#include "cuda/gated/band.cuh"

namespace retain::gpu::gated {

constexpr int kTokens = 16;
constexpr int kOwnTokens = kTokens / kGroups;
static_assert(kThreads == kTokens * kGroups);

/// A band's channels of each token.
struct alignas(16) Channels {
  __device__ float2& pair(int token, int index) {
    return reinterpret_cast<float2*>(at[token])[index];
  }

  float at[kTokens][kBandRows];
};

/// The block's columns of each token's u. A warp writes and reads only its own.
struct Values {
  __device__ float4& operator[](int token) { return at[token][own_column() / 4]; }

  float4 at[kTokens][kColumns / 4];
};

/// [n][j]: key n against q_j and against k_j, which the delta rule reads the past with.
struct Scores {
  float of_query[kTokens][kTokens];
  float of_key[kTokens][kTokens];
};

/// Tokens [first, first + count) of the call.
struct Span {
  __device__ Span(int first, int end) : first(first), count(min(kTokens, end - first)) {}

  int first, count;
};

/// One band of a chunk, in shared memory. Padding has zeros, and does not decay.
class Chunk {
 public:
  /// Adds the band's share to the scores within the chunk, and leaves queries and keys with the
  /// factor Λ(−1, j] that takes them back to its start. Also does what take_keys does.
  __device__ void take(const Band& band, Span span) {
    load(band, span, [&](int j, int index, const Pair& pair) {
      queries.pair(j, index) = pair.q;
      keys.pair(j, index) = pair.k;
      decay_.pair(j, index) = {decay_of(pair.log_decay.x), decay_of(pair.log_decay.y)};
    });
    score<true>(band, keys, own_scores);
    __syncthreads();
    fade_keys(band, span, keys, 0);
    if (is_in_a_strip(band)) {
      float since_start = 0;
#pragma unroll 4
      for (int j = 0; j < span.count; ++j) {
        since_start += log_decay_.at[j][thread()];
        const float factor = decay_of(since_start);
        queries.at[j][thread()] *= factor;
        keys.at[j][thread()] *= factor;
      }
    }
    __syncthreads();
  }

  /// Sets `faded` and `fade`, for a point past the span's end by `gap`: the ln Λ, in row thread(),
  /// of the tokens between. Returns the gap from the span's start.
  __device__ float take_keys(const Band& band, Span span, float gap) {
    load(band, span, [&](int n, int index, const Pair& pair) { faded.pair(n, index) = pair.k; });
    gap = fade_keys(band, span, faded, gap);
    __syncthreads();
    return gap;
  }

  /// The band's share of the scores of `faded` keys from before the chunk.
  __device__ void score_earlier(const Band& band, Scores& scores) const {
    score<false>(band, faded, scores);
    __syncthreads();
  }

  Channels queries, keys;
  Channels faded;        ///< Λ(n, end] k_n
  Fade fade[kBandRows];  ///< Λ(−1, end]
  Scores own_scores;     ///< Junk where j < n.

 private:
  __device__ static bool is_in_a_strip(const Band& band) { return band.has_row(warp() * kStrip); }

  template <class Keep>
  __device__ void load(const Band& band, Span span, const Keep& keep) {
    constexpr int kPairs = kStrip / 2;
    __syncthreads();
#pragma unroll 1
    for (int top = 0; top < kBandRows && band.has_row(top); top += kStrip) {
      const int index = top / 2 + thread() % kPairs;
      const int wanted = band.first / 2 + index;
#pragma unroll
      for (int tokens = 0; tokens < kTokens; tokens += kThreads / kPairs) {
        const int j = tokens + thread() / kPairs;
        // Padding loads its neighbour, so that no branch keeps the loads apart.
        Pair pair = band.head.pair(span.first + min(j, span.count - 1),
                                   min(wanted, band.head.call.pairs - 1));
        if (j >= span.count || !band.has_row(2 * index)) pair = {};
        log_decay_.pair(j, index) = pair.log_decay;
        keep(j, index, pair);
      }
    }
    __syncthreads();
  }

  __device__ float fade_keys(const Band& band, Span span, const Channels& from, float gap) {
    if (!is_in_a_strip(band)) return gap;
    float to_end = 0;
#pragma unroll 4
    for (int n = span.count - 1; n >= 0; --n) {
      faded.at[n][thread()] = decay_of(gap + to_end) * from.at[n][thread()];
      to_end += log_decay_.at[n][thread()];
    }
    fade[thread()] = Fade::of(gap + to_end);
    return gap + to_end;
  }

  /// Eight lanes share the channels of key n. Within the chunk, it decays as they go down the rows.
  template <bool IsWithin>
  __device__ void score(const Band& band, const Channels& scored, Scores& scores) const {
    const int n = thread() / kGroups;
    const int member = thread() % kGroups;
    const int least = IsWithin ? warp() * (kWarp / kGroups) : 0;  // The warp's first key.
    const bool has_delta_rule = band.head.has_delta_rule();
    float of_query[kTokens] = {};
    float of_key[kTokens] = {};
#pragma unroll 1
    for (int top = 0; top < kBandRows && band.has_row(top); top += kStrip) {
      const int channel = top + 4 * member;
      float4 key = four(scored.at[n][channel]);
#pragma unroll
      for (int j = 0; j < kTokens; ++j) {
        if (j / 4 * 4 < least) continue;
        if (IsWithin && j > n) key = key * four(decay_.at[j][channel]);
        of_query[j] = add_dot(four(queries.at[j][channel]), key, of_query[j]);
        if (has_delta_rule) of_key[j] = add_dot(four(keys.at[j][channel]), key, of_key[j]);
      }
    }
#pragma unroll
    for (int top = 0; top < kTokens; top += kGroups) {
      const auto gather = [&](const float* terms, float* row) {
        const float sum = scatter_sums<kGroups, 1>(terms + top);
        row[top + member] = IsWithin && band.first > 0 ? row[top + member] + sum : sum;
      };
      gather(of_query, scores.of_query[n]);
      if (has_delta_rule) gather(of_key, scores.of_key[n]);
    }
  }

  Channels log_decay_, decay_;  ///< ln λ and λ
};

/// A chunk's outputs in the making. A lane has its four columns of tokens group() and group() + 8.
class Outputs {
 public:
  __device__ Outputs(const Head& head, Span span) : head_(head), span_(span) {
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      const int token = span.first + min(own_token(i), span.count - 1);
      residual_[i] = head.value(token);
      beta_[i] = head.beta(token);
    }
  }

  /// Adds what the chunk's queries and keys find in a band of the matrix before it.
  __device__ void read(const Chunk& chunk, const Band& band) {
    if (!head_.has_columns()) return;
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      if (i * kGroups >= span_.count) break;
      output_[i] = output_[i] + product(chunk.queries, i * kGroups, band);
      if (!head_.has_delta_rule()) continue;
      residual_[i] = multiply_add(-1, product(chunk.keys, i * kGroups, band), residual_[i]);
    }
  }

  /// The same for a whole earlier chunk.
  __device__ void read(const Scores& scores, Values& earlier) {
    if (!head_.has_columns()) return;
#pragma unroll 4
    for (int n = 0; n < kTokens; ++n) add(scores, n, earlier[n], 0);
  }

  /// Finds each u in turn, by forward substitution, and writes the outputs.
  __device__ void solve(const Scores& scores, Values& values) {
    if (!head_.has_columns()) return;
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
#pragma unroll 1
      for (int n = i * kGroups; n < min((i + 1) * kGroups, span_.count); ++n) {
        if (own_token(i) == n) values[n] = scaled(beta_[i], residual_[i]);
        __syncwarp();
        add(scores, n, values[n], n);
      }
      if (own_token(i) < span_.count) head_.write(span_.first + own_token(i), output_[i]);
    }
  }

 private:
  __device__ static int own_token(int i) { return i * kGroups + group(); }

  /// Row top + group() of `left` · S.
  __device__ static float4 product(const Channels& left, int top, const Band& band) {
    float4 terms[kGroups] = {};
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      if (!band.has_row(strip * kStrip)) break;
#pragma unroll
      for (int j = 0; j < kGroups; ++j) {
        const float4 x = four(left.at[top + j][own_row(strip)]);
        const float factors[] = {x.x, x.y, x.z, x.w};
        for (int i = 0; i < 4; ++i)
          terms[j] = multiply_add(factors[i], band.at[strip][i], terms[j]);
      }
    }
    return scatter_sums<kGroups, 4>(terms);
  }

  /// Tokens before `from` pass u over and do not weight it by zero, so that a NaN cannot reach
  /// back.
  __device__ void add(const Scores& scores, int n, float4 u, int from) {
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      const int j = own_token(i);
      if (j < from) continue;
      output_[i] = multiply_add(scores.of_query[n][j], u, output_[i]);
      if (head_.has_delta_rule())
        residual_[i] = multiply_add(-scores.of_key[n][j], u, residual_[i]);
    }
  }

  const Head& head_;
  Span span_;
  float4 output_[kOwnTokens] = {};
  float4 residual_[kOwnTokens];  ///< v − S′ᵀk, or without the delta rule v.
  float beta_[kOwnTokens];
};

/// Sets each row of the band to combine(entries, U, row), where U = Σ_n faded_n u_nᵀ is summed from
/// zero, so that the entries are rounded once for all of the tokens.
template <class Combine>
__device__ void fold(const Chunk& chunk, Values& values, int count, Band& band,
                     const Combine& combine) {
  if (!band.head.has_columns()) return;
#pragma unroll
  for (int strip = 0; strip < kStrips; ++strip) {
    if (!band.has_row(strip * kStrip)) break;
    float4 update[4] = {};
#pragma unroll 4
    for (int n = 0; n < count; ++n) {
      const float4 k = four(chunk.faded.at[n][own_row(strip)]);
      const float factors[] = {k.x, k.y, k.z, k.w};
      const float4 u = values[n];
      for (int i = 0; i < 4; ++i) update[i] = multiply_add(factors[i], u, update[i]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      band.at[strip][i] = combine(band.at[strip][i], update[i], own_row(strip) + i);
    }
  }
}

}  // namespace retain::gpu::gated
