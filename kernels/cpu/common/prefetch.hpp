// Brings what comes next into the cache at an even pace, in the shadow of the arithmetic. Left to
// itself, each chunk and each head starts with a burst of misses.
#pragma once

#include "cpu/common/simd.hpp"

namespace retain::cpu::RETAIN_ISA {

constexpr Index kFloatBytes = sizeof(float);

/// How near to bring a line. More requests to the second cache can be under way at once.
constexpr int kToL1 = 3;
constexpr int kToL2 = 2;

/// Runs a little ahead of a reader who takes a strip of `Panels` panels a row at a time, and goes
/// on into the next strip or head. The hardware loses each panel's trail at the end of a page.
template <int Panels>
class StripPrefetcher {
 public:
  HWY_INLINE StripPrefetcher(const Head& head, Index column, const float* next_matrix)
      : is_on_(kPrefetches && next_matrix != nullptr),
        panel_floats_(2 * head.shape.pairs * kPanel) {
    if (!is_on_) return;
    const float* strip = head.state.matrix + column / kPanel * panel_floats_;
    const bool is_last = column + Panels * kPanel == head.shape.padded_value_dim;
    end_ = strip + panel_floats_;
    row_ = strip + min(kLinesAhead / Panels * kPanel, panel_floats_);
    after_ = is_last ? next_matrix : strip + Panels * panel_floats_;
  }

  HWY_INLINE void step() {
    if (!is_on_) return;
    if (row_ == end_) row_ = after_;
    RETAIN_UNROLL
    for (int p = 0; p < Panels; ++p) __builtin_prefetch(row_ + p * panel_floats_, 0, kToL2);
    row_ += kPanel;
  }

 private:
  static constexpr Index kLinesAhead = 128;

  bool is_on_;
  Index panel_floats_;
  const float* row_ = nullptr;
  const float* end_ = nullptr;
  const float* after_ = nullptr;
};

/// For one matrix, or none.
class MatrixPrefetcher {
 public:
  HWY_INLINE void aim_at(const Head& head) {
    stream_floats_ = 2 * head.shape.pairs * head.shape.padded_value_dim / kStreams;
    line_ = head.state.matrix;
    left_ = stream_floats_ / kPanel;
  }
  HWY_INLINE const float* target() const { return line_; }

  /// It will be done after `steps` steps.
  HWY_INLINE void start(Index steps) { lines_per_step_ = left_ > 0 ? divide_up(left_, steps) : 0; }

  HWY_INLINE void step() {
    for (Index i = 0; kPrefetches && i < lines_per_step_ && left_ > 0;
         ++i, --left_, line_ += kPanel) {
      RETAIN_UNROLL
      for (int s = 0; s < kStreams; ++s) __builtin_prefetch(line_ + s * stream_floats_, 0, kToL2);
    }
  }

 private:
  /// Memory serves several pages at once faster than one after another.
  static constexpr int kStreams = 4;

  const float* line_ = nullptr;
  Index stream_floats_ = 0;
  Index left_ = 0;
  Index lines_per_step_ = 0;
};

/// For rows of inputs, outputs and pending tokens. What is added first is fetched last.
class RowPrefetcher {
 public:
  /// The chunk of the call that starts at token `first`.
  HWY_NOINLINE void add_chunk(const Head& head, Index first) {
    // So that q and k are still in the nearest cache when the chunk starts.
    add_rows(head, first, head.k, 2 * head.shape.pairs);
    add_rows(head, first, head.q, 2 * head.shape.pairs);
    if (head.shape.gate_width > 1) add_rows(head, first, head.g, 2 * head.shape.pairs);
    add_own_rows(head, first);
  }
  /// The part of that which a head does not share with its bundle.
  HWY_NOINLINE void add_own_rows(const Head& head, Index first) {
    add_rows(head, first, head.v, head.shape.value_dim);
    add_rows(head, first, head.out, head.shape.value_dim);
  }

  HWY_INLINE void add(const void* row, Index rows, Index stride, Index bytes) {
    if (stride == bytes) {
      bytes *= rows;
      rows = 1;
    }
    regions_[left_++] = {static_cast<const char*>(row), rows, stride, bytes};
    bursts_ += rows * divide_up(bytes, kBurstBytes);
  }

  /// It will be done after `steps` steps.
  HWY_INLINE void start(Index steps) {
    steps_ = steps;
    if (left_ > 0) now_ = regions_[--left_];
  }

  template <int Cache = kToL1>
  HWY_INLINE void step() {
    if constexpr (!kPrefetches) return;
    for (credit_ += bursts_; credit_ >= steps_; credit_ -= steps_) {
      RETAIN_UNROLL
      for (Index i = 0; i < kBurstBytes; i += kLineBytes)
        __builtin_prefetch(now_.row + done_ + i, 0, Cache);
      done_ += kBurstBytes;
      if (done_ >= now_.bytes) next_row();
    }
  }

 private:
  /// A longer burst would take the buffers that the arithmetic's own loads need.
  static constexpr Index kBurstBytes = 4 * kLineBytes;

  struct Region {
    const char* row;
    Index rows;
    Index stride;
    Index bytes;  ///< Of a row.
  };

  HWY_INLINE void next_row() {
    done_ = 0;
    if (--now_.rows > 0) {
      now_.row += now_.stride;
    } else if (left_ > 0) {
      now_ = regions_[--left_];
    } else {
      bursts_ = credit_ = 0;
    }
  }

  template <class Byte>
  HWY_INLINE void add_rows(const Head& head, Index first, const Rows<Byte>& rows, Index channels) {
    // Scattered channels are left to the hardware.
    if (rows.channel_stride <= 0 || rows.channel_stride > kFloatBytes) return;
    add(rows.data + first * rows.token_stride, min(kChunk, head.tokens - first), rows.token_stride,
        channels * rows.channel_stride);
  }

  Region regions_[13];  ///< Room for two chunks and one head's pending tokens.
  Index left_ = 0;
  Region now_ = {};
  Index done_ = 0;  ///< Bytes of the present row.
  Index steps_ = 1;
  Index bursts_ = 0;  ///< In all. Each step earns this much credit, and a burst costs `steps_`.
  Index credit_ = 0;
};

/// Both together.
struct Prefetcher {
  /// All that a head's first span reads.
  HWY_NOINLINE void add_head(const Head& head) {
    const Index key_bytes = 2 * head.shape.padded_pairs * kFloatBytes;
    rows.add(head.state.keys, pending_rows(head), key_bytes, key_bytes);
    add_own_state(head);
    rows.add_chunk(head, 0);
  }
  /// The part of its state that a head does not share with its bundle.
  HWY_NOINLINE void add_own_state(const Head& head) {
    const Index gate_bytes = head.shape.gate_width * kFloatBytes;
    if (gate_bytes > 0) rows.add(head.state.gates, pending_rows(head), gate_bytes, gate_bytes);
    rows.add(head.state.values, head.shape.padded_value_dim / kPanel, kChunk * kLineBytes,
             pending_rows(head) * kLineBytes);
    matrix.aim_at(head);
  }
  HWY_INLINE static Index pending_rows(const Head& head) {
    return min(kChunk, head.pending + head.tokens);
  }

  HWY_INLINE void start(Index steps) {
    rows.start(steps);
    matrix.start(steps);
  }
  HWY_INLINE void step() {
    rows.step();
    matrix.step();
  }

  RowPrefetcher rows;
  MatrixPrefetcher matrix;
};

}  // namespace retain::cpu::RETAIN_ISA
