// For the parallel form with gates, a block takes 64 columns of one head's matrix, and a warp 16 of
// them. No sum runs across columns, so the delta rule needs no more than a warp.
#pragma once

#include "cuda/common/lanes.cuh"

namespace retain::gpu::gated {

constexpr int kThreads = kGeometry<Kernel::gated_parallel>.threads;
constexpr int kColumns = kGeometry<Kernel::gated_parallel>.columns;
constexpr int kGroups = kWarp / 4;   ///< Lanes of a warp that share four columns.
constexpr int kStrip = 4 * kGroups;  ///< Rows, of which a lane has four.
constexpr int kBandRows = kThreads;
constexpr int kStrips = kBandRows / kStrip;
static_assert(kColumns == kThreads / kGroups * 4);

__device__ inline int group() { return lane() / 4; }
// The first of this lane's four, in the band and in the block.
__device__ inline int own_row(int strip) { return strip * kStrip + 4 * group(); }
__device__ inline int own_column() { return warp() * 16 + lane() % 4 * 4; }

__device__ inline float4 four(const float& first) { return reinterpret_cast<const float4&>(first); }

/// Two channels of one token.
struct Pair {
  float2 q, k;       ///< Turned.
  float2 log_decay;  ///< ln λ: the table's, plus the gate.
};

/// The block's head of its stream.
class Head : public Work {
 public:
  __device__ explicit Head(const Work& work) : Work(work), position_(clock().position) {}

  __device__ int key_dim() const { return 2 * call.pairs; }
  __device__ bool has_delta_rule() const { return call.beta.data != nullptr; }
  /// The first of this lane's four.
  __device__ int column() const { return slice * kColumns + own_column(); }
  /// The same in a whole warp.
  __device__ bool has_columns() const { return column() - lane() % 4 * 4 < call.value_dim; }

  __device__ Pair pair(int token, int index) const {
    const float2 q = load_pair(call, q_, token, index);
    const float2 k = load_pair(call, k_, token, index);
    const float2 g = call.gate_dim > 0 ? load_pair(call, g_, token, index) : float2{};
    const float table = log_decay(index);
    const std::uint64_t angle = theta(index);
    const float2 turn = angle == 0 ? float2{1, 0} : turn_at(angle, position_ + token);
    return {rotate(q, turn), rotate(k, turn), {table + g.x, table + g.y}};
  }

  __device__ float beta(int token) const {
    return has_delta_rule() ? Rows(call.beta, stream, head).load(token, 0) : 1;
  }

  /// This lane's columns, with zeros past Dv.
  __device__ float4 value(int token) const {
    const auto at = [&](int c) {
      const float x = v_.load(token, min(c, call.value_dim - 1));
      return c < call.value_dim ? x : 0;
    };
    return {at(column()), at(column() + 1), at(column() + 2), at(column() + 3)};
  }

  /// Scales this lane's columns.
  __device__ void write(int token, float4 output) const {
    const float sums[] = {output.x, output.y, output.z, output.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (column() + i < call.value_dim) out().store(token, column() + i, call.scale * sums[i]);
    }
  }

  /// The whole block calls it last.
  __device__ void advance() const {
    if (is_last_to_arrive(call, clock())) clock().position = position_ + tokens;
  }

 private:
  std::uint64_t position_;
  Rows q_ = {call.q, stream, head / call.query_group};
  Rows k_ = {call.k, stream, head / call.key_group};
  Rows v_ = v();
  Rows g_ = {call.g, stream, head};
};

/// This lane's share of 128 rows of the matrix. A taller one goes through them band by band.
struct Band {
  __device__ explicit Band(const Head& head) : head(head) {}

  __device__ bool has_row(int row) const { return first + row < head.key_dim(); }

  /// Calls visit() with this as each band in turn.
  template <class Visit>
  __device__ void for_each(const Visit& visit) {
#pragma unroll 1
    for (int row = 0; row < head.key_dim(); row += kBandRows) {
      first = row;
      visit();
    }
  }

  /// Calls visit(entries, row) for each strip that the matrix reaches, past its last row too.
  template <class Visit>
  __device__ void for_each_row(const Visit& visit) {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      if (!has_row(strip * kStrip)) break;
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(at[strip][i], own_row(strip) + i);
    }
  }

  /// Calls visit(entries, stored, row) for each that is in the matrix.
  template <class Visit>
  __device__ void for_each_stored(const Visit& visit) {
    if (head.column() >= head.call.value_dim) return;
    auto* top = reinterpret_cast<float4*>(head.matrix() + head.in_matrix(first, head.column()));
    for_each_row([&](float4& entries, int row) {
      if (has_row(row)) visit(entries, top[row * (kPanel / 4)], row);
    });
  }

  __device__ void clear() {
#pragma unroll
    for (int i = 0; i < 4 * kStrips; ++i) at[i / 4][i % 4] = {};
  }
  __device__ void load() {
    clear();
    for_each_stored([](float4& entries, const float4& stored, int) { entries = stored; });
  }

  const Head& head;
  int first = 0;
  float4 at[kStrips][4] = {};
};

}  // namespace retain::gpu::gated
