// Which keys a stream's queries see, and in which rows of its cache those lie. Tokens count from
// the call's first, so earlier ones are negative.
#pragma once

#include "cuda/kernels.hpp"

#ifdef __CUDACC__
#define RETAIN_ON_BOTH __host__ __device__
#else
#define RETAIN_ON_BOTH
#endif

namespace retain::gpu {

/// A cache has a row for each kept token, and after those a ring.
struct Ring {
  Weighting mask;
  int block;
  int keep;
  int rows;  ///< In all. Unless they hold all that a query sees, they must not come round.
};

/// Tokens [first, end)
struct KeyRange {
  int first, end;
};

class Sight {
 public:
  Sight() = default;
  /// For a stream that has had `taken` tokens, and whose next is at `position`.
  RETAIN_ON_BOTH Sight(const Ring& ring, std::uint64_t position, std::uint64_t taken)
      : ring_(ring), position_(position), start_(position - taken) {
    const bool is_round = taken > static_cast<std::uint64_t>(ring.rows);
    held_ = is_round ? ring.rows : static_cast<int>(taken);
    next_ = is_round ? ring.keep + static_cast<int>((taken - ring.keep) % turn()) : held_;
    if (ring.mask == Weighting::blockwise) into_block_ = static_cast<int>(position % ring.block);
  }

  RETAIN_ON_BOTH std::uint64_t position(int token) const { return position_ + token; }
  /// The stream's first token, as if none between the kept ones and the ring had been dropped.
  RETAIN_ON_BOTH int oldest() const { return -held_; }
  RETAIN_ON_BOTH bool overflows(int tokens) const {
    return ring_.mask == Weighting::causal && tokens > ring_.rows - held_;
  }

  /// The earliest key that the query `token` sees from where it stands.
  RETAIN_ON_BOTH int first_key(int token) const {
    int first = oldest();
    if (ring_.mask == Weighting::window && token > kept_stand()) first = token - ring_.block + 1;
    if (ring_.mask == Weighting::blockwise) {
      const bool has_wrapped = position(token) < position_;
      const int offset = has_wrapped ? static_cast<int>(position(token)) : into_block_ + token;
      first = token - offset % ring_.block - ring_.block;
    }
    return first > oldest() ? first : oldest();
  }

  /// The last token that sees every key. Later ones see the kept keys as if they stood there.
  RETAIN_ON_BOTH int kept_stand() const { return ring_.keep + ring_.block - 1 - held_; }
  RETAIN_ON_BOTH std::uint64_t kept_position() const {
    return start_ + (ring_.keep + ring_.block - 1);
  }
  /// Those that the query `token` sees from there, perhaps none.
  RETAIN_ON_BOTH KeyRange kept_keys(int token) const {
    return {oldest(), oldest() + (token > kept_stand() ? ring_.keep : 0)};
  }

  /// Of a token before the call that a query can see.
  RETAIN_ON_BOTH int earlier_row(int token) const {
    if (is_kept(token)) return held_ + token;
    return next_ + token + (next_ + token < ring_.keep ? turn() : 0);
  }
  /// Of that, or of one of the call's.
  RETAIN_ON_BOTH int row_of(int token) const {
    const int row = earlier_row(token);
    return row < ring_.rows ? row : ring_.keep + (row - ring_.keep) % turn();
  }
  /// Whether no later one of the call's `tokens` takes the row of this one.
  RETAIN_ON_BOTH bool lasts(int token, int tokens) const {
    return is_kept(token) || tokens - token <= turn();
  }

 private:
  RETAIN_ON_BOTH bool is_kept(int token) const { return held_ + token < ring_.keep; }
  RETAIN_ON_BOTH int turn() const { return ring_.rows - ring_.keep; }

  Ring ring_ = {};
  std::uint64_t position_ = 0;
  std::uint64_t start_ = 0;
  int held_ = 0;
  int next_ = 0;  ///< The row of token 0, unless that has yet to come round.
  int into_block_ = 0;
};

}  // namespace retain::gpu
