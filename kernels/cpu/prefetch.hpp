#pragma once

#include "cpu/simd.hpp"

namespace retain::cpu::RETAIN_ISA {

/// Brings the next chunk's q, k, v and output into the cache a few lines at a time, in the shadow
/// of this chunk's arithmetic. Left to itself, a chunk starts with a burst of misses.
class Prefetcher {
 public:
  /// For the chunk that starts at token `first` of the call.
  Prefetcher(const Head& head, Index first)
      : head_(head), token_(first), last_(min(first + kChunk, head.tokens)) {}

  HWY_INLINE void step() {
    if (token_ >= last_) return;
    const Index key_dim = 2 * head_.shape.pairs;
    if (channel_ < key_dim) {
      touch(head_.q);
      touch(head_.k);
    }
    if (channel_ < head_.shape.value_dim) {
      touch(head_.v);
      touch(head_.out);
    }
    channel_ += kFloatsPerLine;
    if (channel_ >= key_dim && channel_ >= head_.shape.value_dim) {
      channel_ = 0;
      ++token_;
    }
  }

 private:
  static constexpr Index kFloatsPerLine = 16;

  template <class Byte>
  HWY_INLINE void touch(const Rows<Byte>& rows) const {
    __builtin_prefetch(rows.data + token_ * rows.token_stride + channel_ * rows.channel_stride, 0,
                       2);
  }

  const Head& head_;
  Index token_;
  Index last_;
  Index channel_ = 0;
};

}  // namespace retain::cpu::RETAIN_ISA
