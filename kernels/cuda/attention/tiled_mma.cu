// The parallel form and softmax attention on tensor cores. A block takes a tile of queries through
// the keys that they see. With c the middle of that tile,
//
//     score(m, n) = ⟨λ^(m−c) R q_m, λ^(c−n) R k_n⟩
//
// so an exponent is negative only within the tile, and distant keys fade to zero. Queries whose
// window has left the kept keys behind take those first, all from one place, which is then c.
#include "cuda/attention/heads.cuh"
#include "cuda/common/operands.cuh"

namespace retain::gpu {
namespace {

template <Kernel K, int KeyDim>
class QueryTile {
 public:
  static constexpr int kThreads = kGeometry<K>.threads;
  static constexpr int kColumns = kGeometry<K>.columns;
  static constexpr int kQueries = kGeometry<K>.tokens;
  static constexpr int kKeys = 32;
  static constexpr int kKeySquares = kKeys / kSide;
  static constexpr int kValueSquares = kColumns / kSide;
  static constexpr int kOwnQueries = kQueries / (kThreads / kWarp);
  static constexpr int kQuerySquares = kOwnQueries / kSide;
  using Values = Tile<kKeys, kColumns>;

  struct Shared {
    Tile<kQueries, KeyDim> queries;
    union {
      Tile<kQueries, KeyDim> raw_queries;
      struct {
        Tile<kKeys, KeyDim> raw, turned;
        Values values[2];  ///< One receives the next keys' while the other is used.
      } keys;
    };
    HeadTables<KeyDim> tables;
    int first_key[kQueries];  ///< The earliest that each query sees.
  };

  __device__ QueryTile(const Work& work, const Sight& sight, int first, int count, int centre)
      : work_(work),
        call_(work.call),
        sight_(sight),
        first_(first),
        end_(first + count),
        centre_(centre) {}

  __device__ void run() {
    const KeyRange kept = sight_.kept_keys(end_ - 1);
#pragma unroll 1
    for (int side = kept.first < kept.end ? 0 : 1; side < 2; ++side) {
      is_kept_ = side == 0;
      keys_end_ = is_kept_ ? kept.end : end_;
      look_back(is_kept_ ? kept.first : sight_.first_key(first_));
    }
#pragma unroll
    for (int j = 0; j < kQuerySquares; ++j) write(top() + j * kSide, rows_[j]);
  }

 private:
  using Turner = Rotor<KeyDim, kThreads>;

  /// The outputs of 16 queries so far. A lane has a share in two of them.
  struct Sixteen {
    /// Turns scores, in powers of 2, into weights against the highest so far, and rescales what
    /// has been summed.
    __device__ void apply_softmax(Sum (&scores)[kKeySquares]) {
      const float before[] = {highest[0], highest[1]};
      for (Sum& square : scores) {
        square.for_each([&](float score, int, int, int lower) {
          highest[lower] = fmaxf(highest[lower], score);
        });
      }
      float rescale[2];
#pragma unroll
      for (int lower = 0; lower < 2; ++lower) {
        highest[lower] = highest_across<4>(highest[lower]);
        rescale[lower] = fast_exp2(before[lower] - highest[lower]);
        total[lower] *= rescale[lower];
      }
      for (Sum& square : scores) {
        square.for_each([&](float& score, int, int, int lower) {
          score = fast_exp2(score - highest[lower]);
          total[lower] += score;
        });
      }
#pragma unroll
      for (Sum& square : outputs) {
        square.for_each([&](float& sum, int, int, int lower) { sum *= rescale[lower]; });
      }
    }

    Sum outputs[kValueSquares];
    float highest[2] = {kLowestScore, kLowestScore};
    float total[2] = {};
  };

  /// This warp's first query.
  __device__ int top() const { return first_ + warp() * kOwnQueries; }
  __device__ int first_column() const { return work_.slice * kColumns; }

  __device__ bool has_softmax() const { return call_.weighting != Weighting::retention; }
  __device__ int centre() const { return is_kept_ ? sight_.kept_stand() : centre_; }

  __device__ void look_back(int earliest) {
    take_queries();
    fetch(earliest, shared_.keys.values[0]);
    if (!has_softmax()) read_matrix(shared_.keys.values[1]);
    for (int keys = earliest, turn = 0; keys < keys_end_; keys += kKeys, turn ^= 1) {
      wait_for_copies();
      __syncthreads();
      take_keys(keys);
      if (call_.v.dtype == DType::f16) convert(shared_.keys.values[turn]);
      __syncthreads();
      fetch(keys + kKeys, shared_.keys.values[turn ^ 1]);
      if (top() < end_ && keys < top() + kOwnQueries &&
          (is_kept_ || keys + kKeys > shared_.first_key[top() - first_])) {
        attend(keys, shared_.keys.values[turn]);
      }
    }
    __syncthreads();
  }

  __device__ int first_key(int token) const {
    if (!is_kept_) return sight_.first_key(token);
    return token > sight_.kept_stand() ? sight_.oldest() : keys_end_;
  }

  __device__ void take_queries() const {
    shared_.raw_queries.template fetch<kThreads>(end_ - first_, 2 * call_.pairs,
                                                 work_.q().row(first_), call_.q.token);
    if (thread() < kQueries) shared_.first_key[thread()] = first_key(first_ + thread());
    wait_for_copies();
    __syncthreads();
    const Turner rotor(call_, shared_.tables,
                       is_kept_ ? sight_.kept_position() : sight_.position(first_));
#pragma unroll 1
    for (int row = Turner::first_row(); row < kQueries; row += Turner::kRowStep) {
      // The rows past the last are zeros, which an infinite factor would spoil.
      const int steps = is_kept_ ? 0 : min(first_ + row, end_ - 1) - centre_;
      rotor.apply(shared_.raw_queries.at[row], rotor.turns(is_kept_ ? 0 : row), steps,
                  shared_.queries.at[row]);
    }
    __syncthreads();
  }

  __device__ void fetch(int keys, Values& values) const {
    if (keys >= keys_end_) return;
    const auto into = [&](auto& tile, const Rows& fresh, const Rows& cached, int skipped,
                          int channels) {
      tile.template fetch<kThreads>(keys_end_ - keys, channels - skipped, [&](int row) {
        const int n = keys + row;
        return (n < 0 ? cached.row(sight_.earlier_row(n)) : fresh.row(n)) + 2 * skipped;
      });
    };
    const auto cached = [&](const Array& array) {
      return Rows(array, work_.slot, work_.head / call_.cache_group);
    };
    into(shared_.keys.raw, work_.k(), cached(call_.cached_keys), 0, 2 * call_.pairs);
    into(values, work_.v(), cached(call_.cached_values), first_column(), call_.value_dim);
  }

  __device__ void take_keys(int keys) const {
    const Turner rotor(call_, shared_.tables, sight_.position(keys));
    const float scale = key_scale(call_.k.dtype == DType::f16 ? Storage::f16 : Storage::bf16);
#pragma unroll 2
    for (int rows = 0; rows < kKeys; rows += Turner::kRowStep) {
      const int row = rows + Turner::first_row();
      const int steps = centre() - min(keys + row, keys_end_ - 1);
      if (keys + row < 0) {
        rotor.decay(shared_.keys.raw.at[row], scale, steps, shared_.keys.turned.at[row]);
      } else {
        rotor.apply(shared_.keys.raw.at[row], rotor.turns(row), steps, shared_.keys.turned.at[row]);
      }
    }
  }

  /// From float16.
  __device__ static void convert(Values& values) {
    constexpr int kPieces = kColumns / kPiece;
#pragma unroll 1
    for (int i = thread(); i < kKeys * kPieces; i += kThreads) {
      auto& x = values.template as<uint4>(i / kPieces, i % kPieces * kPiece);
      x = {f16_to_bf16(x.x), f16_to_bf16(x.y), f16_to_bf16(x.z), f16_to_bf16(x.w)};
    }
  }

  /// outputs += weights · values[row, row + 16)
  __device__ void add_values(const Fragment (&weights)[kQuerySquares], const Values& values,
                             int row) {
#pragma unroll
    for (int i = 0; i < kValueSquares; ++i) {
      const Fragment square = values.right(row, i * kSide);
      for (int j = 0; j < kQuerySquares; ++j) rows_[j].outputs[i].add_product(weights[j], square);
    }
  }

  __device__ void load_queries(int channel, Fragment (&squares)[kQuerySquares]) const {
    for (int j = 0; j < kQuerySquares; ++j) {
      squares[j] = shared_.queries.left(warp() * kOwnQueries + j * kSide, channel);
    }
  }

  /// For the tokens before the call: the rows of λ^(c+1) S are values, and the queries weights.
  __device__ void read_matrix(Values& values) {
    constexpr int kTwos = kColumns / 2;
    for (int rows = 0; rows < 2 * call_.pairs; rows += kKeys) {
#pragma unroll 4
      for (int i = thread(); i < kKeys * kTwos; i += kThreads) {
        const int row = rows + i / kTwos;
        const int column = first_column() + i % kTwos * 2;
        float2 entries = {};
        if (row < 2 * call_.pairs && column < call_.value_dim) {
          entries = *reinterpret_cast<const float2*>(work_.matrix() + work_.in_matrix(row, column));
        }
        const float decay = fast_exp2(kLog2E * shared_.tables.log_decay[row / 2] * (centre_ + 1));
        values.template as<Packed>(i / kTwos, i % kTwos * 2) =
            pack_bf16(decay * entries.x, decay * entries.y);
      }
      __syncthreads();
#pragma unroll 1
      for (int row = 0; row < kKeys; row += kSide) {
        Fragment queries[kQuerySquares];
        load_queries(rows + row, queries);
        add_values(queries, values, row);
      }
      __syncthreads();
    }
  }

  __device__ void attend(int keys, const Values& values) {
    Sum scores[kQuerySquares][kKeySquares];
#pragma unroll 4
    for (int channel = 0; channel < KeyDim; channel += kSide) {
      Fragment queries[kQuerySquares];
      load_queries(channel, queries);
#pragma unroll
      for (int i = 0; i < kKeySquares; ++i) {
        const Fragment square = shared_.keys.turned.right_transposed(i * kSide, channel);
        for (int j = 0; j < kQuerySquares; ++j) scores[j][i].add_product(queries[j], square);
      }
    }
#pragma unroll
    for (int j = 0; j < kQuerySquares; ++j) weigh(top() + j * kSide, keys, scores[j], rows_[j]);
#pragma unroll
    for (int i = 0; i < kKeySquares; ++i) {
      Fragment weights[kQuerySquares];
      for (int j = 0; j < kQuerySquares; ++j) weights[j] = scores[j][i].as_left();
      add_values(weights, values, i * kSide);
    }
  }

  /// Turns the scores of 16 queries into weights.
  __device__ void weigh(int queries, int keys, Sum (&scores)[kKeySquares], Sixteen& rows) const {
    const auto for_each_score = [&](const auto& visit) {
#pragma unroll
      for (int i = 0; i < kKeySquares; ++i) {
        scores[i].for_each([&](float& score, int row, int column, int lower) {
          visit(score, queries + row, keys + i * kSide + column, lower);
        });
      }
    };
    if (has_softmax()) {
      // One conversion serves all of a lane's distances, whose differences are constants.
      const int key = keys + lane_column();
      const auto upper = static_cast<float>((is_kept_ ? centre() : queries + lane_row()) - key);
      const float back[] = {upper, is_kept_ ? upper : upper + 8};
      for_each_score([&](float& score, int, int n, int lower) {
        score = kLog2E * call_.scale * score - slope_ * (back[lower] - (n - key));
      });
    }
    if (is_kept_ || keys + kKeys > queries ||
        keys < shared_.first_key[queries - first_ + kSide - 1]) {
      const int* first_key = &shared_.first_key[queries - first_ + lane_row()];
      for_each_score([&](float& score, int m, int n, int lower) {
        if (n < first_key[8 * lower] || n > min(m, keys_end_ - 1))
          score = has_softmax() ? -INFINITY : 0;
      });
    }
    if (has_softmax()) rows.apply_softmax(scores);
  }

  __device__ void write(int queries, const Sixteen& rows) const {
    float factor[2];
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const float total = sum_across<4>(rows.total[lower]);
      factor[lower] = has_softmax() ? 1 / total : call_.scale;
    }
    const Rows out = work_.out();
    out.store_twos([&](const auto& store) {
#pragma unroll
      for (int i = 0; i < 4 * kValueSquares; ++i) {
        const int lower = i % 2;
        const int token = queries + lane_row() + 8 * lower;
        const int column = first_column() + i / 2 * 8 + lane_column();
        const float* sums = rows.outputs[i / 4].half[i / 2 % 2] + 2 * lower;
        store(token < end_ && column < call_.value_dim, out.place(token, column),
              factor[lower] * sums[0], factor[lower] * sums[1]);
      }
    });
  }

  const Work& work_;
  const Call& call_;
  const Sight& sight_;
  const int first_, end_, centre_;
  bool is_kept_ = false;  ///< Which keys it is at,
  int keys_end_ = 0;      ///< and where those end.
  Shared& shared_ = shared_memory<Shared>();
  const float slope_ = kLog2E * call_.tables.slope[work_.head];
  Sixteen rows_[kQuerySquares];
};

}  // namespace

template <Kernel K, int KeyDim>
__global__ __launch_bounds__(kGeometry<K>.threads, kGeometry<K>.resident)  //
    void tiled_mma(const __grid_constant__ Call call) {
  using Queries = QueryTile<K, KeyDim>;
  const Work work(call);
  const int begin = (call.parts - 1 - work.part) * Queries::kQueries;  // The longest rows first.
  if (work.is_idle() || begin >= work.tokens) return;
  // A lone token is left to `attend`, as it is in a call of one.
  if (call.weighting != Weighting::retention && work.tokens == 1) return;
  const Sight sight = sight_of(call, work.clock());
  if (sight.overflows(work.tokens)) return;
  shared_memory<typename Queries::Shared>().tables.fill(work);
  const int end = min(begin + Queries::kQueries, work.tokens);
  // A head whose decay is steep takes a few turns.
  const int chunk = min(Queries::kQueries, call.tables.chunk[work.head]);
  for (int first = begin; first < end; first += chunk) {
    Queries(work, sight, first, min(chunk, end - first), first + chunk / 2).run();
  }
}

template <Kernel K, int KeyDim>
static Entry entry() {
  return entry_of<typename QueryTile<K, KeyDim>::Shared>(tiled_mma<K, KeyDim>);
}

Entry tiled_mma_entry(Kernel kernel) {
  if (kernel == Kernel::tiled_mma_64) return entry<Kernel::tiled_mma_64, 64>();
  if (kernel == Kernel::tiled_mma_128) return entry<Kernel::tiled_mma_128, 128>();
  return entry<Kernel::tiled_mma_256, 256>();
}

}  // namespace retain::gpu
