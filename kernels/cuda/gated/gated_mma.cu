// The chunkwise form on tensor cores, for a gate for each head and no tables. With S the matrix
// before a chunk whose last token is e, and Γ(n, j] the product of the decays after n and up to j,
//
//     u_j = v_j,  or  β_j (v_j − Γ(−1, j] Sᵀ k_j − Σ_{n < j} Γ(n, j] ⟨k_j, k_n⟩ u_n)
//     o_j = Γ(−1, j] Sᵀ q_j + Σ_{n ≤ j} Γ(n, j] ⟨q_j, k_n⟩ u_n
//     S ← Γ(−1, e] S + Σ_n Γ(n, e] k_n u_nᵀ
//
// The u are solved for in squares of 16 tokens, with the inverses of the squares on the diagonal.
#include "cuda/gated/head_gates.cuh"
#include "cuda/gated/split.cuh"
#include "cuda/retention/segment.cuh"
#include "cuda/retention/slab.cuh"

namespace retain::gpu {
namespace {

constexpr int kThreads = kGeometry<Kernel::gated_mma>.threads;
constexpr int kColumns = kGeometry<Kernel::gated_mma>.columns;
constexpr int kKeySquares = kMostGatedKeyDim / kSide;
static_assert(kThreads == kSquares * kChunk && kColumns == kThreads / kWarp * kSide);

struct Shared {
  // The next chunk's keys arrive all through this one, and its other rows during its second half.
  Tile<kChunk, kMostGatedKeyDim> queries, keys[2];
  Tile<kChunk, kColumns> values;
  Triangle scores;
  Triangle solver;  ///< −Γ(n, j] ⟨k_j, k_n⟩, but on the diagonal what takes residuals to u.
  HeadGates gates;
};

class GatedChunks {
 public:
  __device__ explicit GatedChunks(const Work& work) : work_(work), call_(work.call) {}

  __device__ void run() {
    fetch_keys(0);
    fetch_others(0);
    gates_.put(load_gates(0));
    matrix_.load(work_.matrix());
    for (int first = 0; first < work_.tokens; first += kChunk) {
      auto& keys = shared_.keys[first / kChunk % 2];
      wait_for_copies();
      __syncthreads();
      fetch_keys(first + kChunk);
      gates_.multiply();
      __syncthreads();
      score(keys);
      const float2 next_gates = load_gates(first + kChunk);
      Sum outputs[kSquares];
      Sum values[kSquares];  // First the residuals, and then u.
      if (has_columns()) read(keys, outputs, values);
      __syncthreads();
      fetch_others(first + kChunk);
      gates_.put(next_gates);
      if (has_columns()) {
        solve(outputs, values);
        matrix_.write(outputs, work_.out(), first, count_from(first));
        fold(keys, values);
      }
    }
    matrix_.store(work_.matrix());
    if (is_last_to_arrive(call_, work_.clock())) work_.clock().position += work_.tokens;
  }

 private:
  using Keys = Tile<kChunk, kMostGatedKeyDim>;

  __device__ bool has_delta_rule() const { return call_.beta.data != nullptr; }
  __device__ bool has_columns() const {
    return work_.slice * kColumns + warp() * kSide < call_.value_dim;
  }
  __device__ int count_from(int first) const { return min(kChunk, work_.tokens - first); }

  __device__ void fetch_keys(int first) const {
    if (count_from(first) <= 0) return;
    fetch_rows<kThreads>(shared_.keys[first / kChunk % 2], keys_, first, count_from(first),
                         2 * call_.pairs);
  }
  __device__ void fetch_others(int first) const {
    if (count_from(first) <= 0) return;
    fetch_rows<kThreads>(shared_.queries, queries_, first, count_from(first), 2 * call_.pairs);
    fetch_rows<kThreads>(shared_.values, values_, first, count_from(first), call_.value_dim,
                         work_.slice * kColumns);
  }

  __device__ float2 load_gates(int first) const {
    const int token = first + HeadGates::own_token();
    if (token < first || token >= work_.tokens) return {};
    const auto load = [&](const Array& array) {
      return array.data != nullptr ? Rows(array, work_.stream, work_.head).load(token, 0) : 0;
    };
    return {load(call_.g), load(call_.beta)};
  }

  /// Four warps take a square on the diagonal each, and the others share the six below it.
  __device__ void score(const Keys& keys) const {
    const bool is_diagonal = warp() < kSquares;
#pragma unroll 1
    for (int index = warp() % kSquares; index < (is_diagonal ? kSquares : 6); index += kSquares) {
      const int j = is_diagonal ? index : 1 + (index >= 1) + (index >= 3);
      const int n = is_diagonal ? index : index - j * (j - 1) / 2;
      Sum of_queries;
      Sum of_keys;
#pragma unroll
      for (int channel = 0; channel < kMostGatedKeyDim; channel += kSide) {
        const Fragment earlier = keys.right_transposed(n * kSide, channel);
        of_queries.add_product(shared_.queries.left(j * kSide, channel), earlier);
        if (has_delta_rule()) of_keys.add_product(keys.left(j * kSide, channel), earlier);
      }
      const auto decay = [&](int row, int column) {
        return is_diagonal ? gates_.within[j * kSide + row][column]
                           : gates_.across(n * kSide + column, j * kSide + row);
      };
      of_queries.for_each([&](float& x, int row, int column, int) { x *= decay(row, column); });
      shared_.scores.put(j, n, of_queries);
      if (!has_delta_rule()) continue;
      of_keys.for_each([&](float& x, int row, int column, int) { x *= -decay(row, column); });
      if (is_diagonal) invert(j, of_keys);
      shared_.solver.put(j, n, of_keys);
    }
  }

  /// From −A to (I + diag(β) A)⁻¹ diag(β), where only the part of A below the diagonal counts. Each
  /// lane finds one column, by forward substitution in float32.
  __device__ void invert(int square, Sum& entries) const {
    float(*rows)[kSide] = &gates_.within[square * kSide];
    entries.for_each([&](float& x, int row, int column, int) { rows[row][column] = x; });
    __syncwarp();
    float solution[kSide];
#pragma unroll
    for (int j = 0; j < kSide; ++j) {
      float sum = j == lane() ? 1 : 0;
#pragma unroll
      for (int n = 0; n < j; ++n) sum = fmaf(rows[j][n], solution[n], sum);
      solution[j] = gates_.beta[square * kSide + j] * sum;
    }
    __syncwarp();
#pragma unroll
    for (int j = 0; j < kSide; ++j) {
      if (lane() < kSide) rows[j][lane()] = solution[j];
    }
    __syncwarp();
    entries.for_each([&](float& x, int row, int column, int) { x = rows[row][column]; });
  }

  /// The terms of the outputs and the residuals that come from v and the matrix.
  __device__ void read(const Keys& keys, Sum (&outputs)[kSquares], Sum (&values)[kSquares]) const {
#pragma unroll
    for (int square = 0; square < kKeySquares; ++square) {
      const Split entries(matrix_.at[square]);
#pragma unroll
      for (int j = 0; j < kSquares; ++j) {
        add_product(outputs[j], entries,
                    shared_.queries.right_transposed(j * kSide, square * kSide));
      }
      if (!has_delta_rule()) continue;
#pragma unroll
      for (int j = 0; j < kSquares; ++j) {
        add_product(values[j], entries, keys.right_transposed(j * kSide, square * kSide));
      }
    }
#pragma unroll
    for (int j = 0; j < kSquares; ++j) {
      const float* since_start = &gates_.since[0][j * kSide];
      outputs[j].for_each([&](float& x, int, int token, int) { x *= since_start[token]; });
      values[j].for_each([&](float& x, int, int token, int lower) {
        const Packed both = shared_.values.as<Packed>(j * kSide + token, Matrix::own_column());
        const float2 v = widen<DType::bf16>(both);
        x = fmaf(-since_start[token], x, lower != 0 ? v.y : v.x);
      });
    }
  }

  /// Finds each square of u in turn, and adds its terms to the outputs and the later residuals.
  __device__ void solve(Sum (&outputs)[kSquares], Sum (&values)[kSquares]) const {
#pragma unroll
    for (int n = 0; n < kSquares; ++n) {
      if (has_delta_rule()) {
        const Split residuals(values[n]);
        values[n] = {};
        add_product(values[n], residuals, shared_.solver.get(n, n));
      }
      const Split u(values[n]);
#pragma unroll
      for (int j = n; j < kSquares; ++j) {
        if (j > n && has_delta_rule()) add_product(values[j], u, shared_.solver.get(j, n));
        add_product(outputs[j], u, shared_.scores.get(j, n));
      }
    }
  }

  /// Tensor cores truncate their sums, so each chunk's starts from zero and joins S in an FMA.
  __device__ void fold(const Keys& keys, Sum (&values)[kSquares]) {
    Split faded[kSquares];
#pragma unroll
    for (int n = 0; n < kSquares; ++n) {
      values[n].for_each([&](float& x, int, int column, int) {
        const int token = n * kSide + column;
        x *= n + 1 < kSquares ? gates_.across(token, kChunk - 1) : gates_.to_square_end[token];
      });
      faded[n] = Split(values[n]);
    }
    const Fade fade = gates_.fade;
#pragma unroll
    for (int square = 0; square < kKeySquares; ++square) {
      Sum update;
#pragma unroll
      for (int n = 0; n < kSquares; ++n) {
        add_product(update, faded[n], keys.right(n * kSide, square * kSide));
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& entry = matrix_.at[square].half[i / 4][i % 4];
        entry = fade(entry, update.half[i / 4][i % 4]);
      }
    }
  }

  using Matrix = Slab<kKeySquares, kColumns>;

  const Work& work_;
  const Call& call_;
  const Rows queries_ = {call_.q, work_.stream, work_.head / call_.query_group};
  const Rows keys_ = {call_.k, work_.stream, work_.head / call_.key_group};
  const Rows values_ = work_.v();
  Shared& shared_ = shared_memory<Shared>();
  HeadGates& gates_ = shared_.gates;
  Matrix matrix_ = {work_};
};

}  // namespace

__global__ __launch_bounds__(kThreads, kGeometry<Kernel::gated_mma>.resident)  //
    void gated_mma(const __grid_constant__ Call call) {
  const Work work(call);
  if (is_for_tensor_cores(work) && work.clock().refused == 0) GatedChunks(work).run();
}

Entry gated_mma_entry() { return entry_of<Shared>(gated_mma); }

}  // namespace retain::gpu
