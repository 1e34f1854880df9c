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
  HWY_INLINE StripPrefetcher(const Head& head, Index column, bool is_wanted)
      : panel_floats_(2 * head.shape.pairs * kPanel) {
    if (!is_wanted || head.next == nullptr) return;
    const float* strip = head.state.matrix + column / kPanel * panel_floats_;
    const bool is_last = column + Panels * kPanel == head.shape.padded_value_dim;
    end_ = strip + panel_floats_;
    row_ = strip + min(kLinesAhead / Panels * kPanel, panel_floats_);
    after_ = is_last ? head.next->state.matrix : strip + Panels * panel_floats_;
  }

  HWY_INLINE void step() {
    if (row_ == nullptr) return;
    if (row_ == end_) row_ = after_;
    RETAIN_UNROLL
    for (int p = 0; p < Panels; ++p) __builtin_prefetch(row_ + p * panel_floats_, 0, kToL2);
    row_ += kPanel;
  }

 private:
  static constexpr Index kLinesAhead = 128;

  Index panel_floats_;
  const float* row_ = nullptr;
  const float* end_ = nullptr;
  const float* after_ = nullptr;
};

/// For the matrix of the next head, if the span is the call's last.
class MatrixPrefetcher {
 public:
  /// Has nothing to fetch.
  MatrixPrefetcher() = default;

  /// It will be done after `steps` steps.
  MatrixPrefetcher(const Head& head, const ChunkSpan& span, Index steps) {
    if (head.next == nullptr || span.first + span.count < head.tokens) return;
    const HeadShape& shape = head.next->shape;
    stream_floats_ = 2 * shape.pairs * shape.padded_value_dim / kStreams;
    line_ = head.next->state.matrix;
    left_ = stream_floats_ / kPanel;
    lines_per_step_ = (left_ + steps - 1) / steps;
  }

  HWY_INLINE void step() {
    for (Index i = 0; i < lines_per_step_ && left_ > 0; ++i, --left_, line_ += kPanel) {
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

/// For the rows of the next chunk: this head's, or else the next head's first, with those pending.
class RowPrefetcher {
 public:
  /// Has nothing to fetch.
  RowPrefetcher() = default;

  /// It will be done after `steps` steps.
  HWY_NOINLINE RowPrefetcher(const Head& head, const ChunkSpan& span, Index steps) : steps_(steps) {
    if (span.first + span.count < head.tokens) {
      add_chunk(head, span.first + span.count);
    } else if (head.next != nullptr) {
      add_pending(*head.next);
      add_chunk(*head.next, 0);
    }
    if (left_ > 0) now_ = regions_[--left_];
  }

  template <int Cache = kToL1>
  HWY_INLINE void step() {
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

  void add(const void* row, Index rows, Index stride, Index bytes) {
    if (stride == bytes) {
      bytes *= rows;
      rows = 1;
    }
    regions_[left_++] = {static_cast<const char*>(row), rows, stride, bytes};
    bursts_ += rows * ((bytes + kBurstBytes - 1) / kBurstBytes);
  }

  void add_chunk(const Head& head, Index first) {
    const auto add_rows = [&](const auto& rows, Index channels) {
      // Scattered channels are left to the hardware.
      if (rows.channel_stride <= 0 || rows.channel_stride > kFloatBytes) return;
      add(rows.data + first * rows.token_stride, min(kChunk, head.tokens - first),
          rows.token_stride, channels * rows.channel_stride);
    };
    // q and k are fetched last, so that they are still in the nearest cache when the chunk starts.
    add_rows(head.k, 2 * head.shape.pairs);
    add_rows(head.q, 2 * head.shape.pairs);
    if (head.shape.gate_width > 1) add_rows(head.g, 2 * head.shape.pairs);
    add_rows(head.v, head.shape.value_dim);
    add_rows(head.out, head.shape.value_dim);
  }

  void add_pending(const Head& head) {
    const Index rows = min(kChunk, head.pending + head.tokens);
    const Index key_bytes = 2 * head.shape.padded_pairs * kFloatBytes;
    add(head.state.keys, rows, key_bytes, key_bytes);
    const Index gate_bytes = head.shape.gate_width * kFloatBytes;
    if (gate_bytes > 0) add(head.state.gates, rows, gate_bytes, gate_bytes);
    add(head.state.values, head.shape.padded_value_dim / kPanel, kChunk * kPanel * kFloatBytes,
        rows * kPanel * kFloatBytes);
  }

  Region regions_[8];  ///< Taken from the last to the first.
  Index left_ = 0;
  Region now_ = {};
  Index done_ = 0;  ///< Bytes of the present row.
  Index steps_ = 1;
  Index bursts_ = 0;  ///< In all. Each step earns this much credit, and a burst costs `steps_`.
  Index credit_ = 0;
};

/// Both together.
struct Prefetcher {
  Prefetcher() = default;
  Prefetcher(const Head& head, const ChunkSpan& span, Index steps)
      : rows(head, span, steps), matrix(head, span, steps) {}

  HWY_INLINE void step() {
    rows.step();
    matrix.step();
  }

  RowPrefetcher rows;
  MatrixPrefetcher matrix;
};

}  // namespace retain::cpu::RETAIN_ISA
