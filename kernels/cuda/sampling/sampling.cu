// Nothing is sorted. Each token has a key, by which the likelier is the greater, and top_k, top_p
// and the draw all ask for the key at which a running count or weight reaches a target. A radix
// selection finds that. The row is cut into segments whose highest keys are kept, so that after the
// first passes it reads only the few segments that still matter.
#include <cfloat>

#include "cuda/sampling/bins.cuh"

namespace retain::gpu {
namespace sampling {

using Key = unsigned long long;

constexpr float kLog2E = 1.44269504F;
/// A selection first tries the logits within this distance of the highest, then within twice that,
/// and so on. So it seldom counts the crowd of unlikely tokens.
constexpr float kBandWidth = 6;
constexpr int kBands = 5;
constexpr int kEverySegment = -1;

struct Shared {
  Bins bins;
  Key peaks[kMostSamplingThreads];
  int first_changes[kMostSamplingThreads + 1];
  unsigned gathered;
};

/// What a token counts for: 1, or else its weight unless that is below `least`.
struct Measure {
  bool counts = false;
  float scale = 0;
  float least = 0;
};

/// The whole block makes each call.
class Row {
 public:
  __device__ Row(const SamplingCall& call, const RowQuestion& question)
      : call_(call),
        question_(question),
        logits_(call.logits + Index{question.row} * call.vocabulary),
        changes_(call.changes + question.first_change),
        segments_((call.vocabulary - 1) / call.segment_tokens + 1) {}

  /// From now on the row has so many of the question's changes. Finds the highest keys.
  __device__ void survey(int changes) {
    __syncthreads();
    shared().bins.clear();
    shared().first_changes[thread() + 1] = changes_before(thread() + 1, changes);
    if (thread() == 0) shared().first_changes[0] = shared().gathered = 0;
    __syncthreads();
    for (int segment = warp(); segment < segments_; segment += threads() / kWarp) {
      Key peak = 0;
      for_each_in(segment, [&](float, Key key) { peak = max(peak, key); });
      peak = warp_max(peak);
      if (lane() == 0) shared().peaks[segment] = peak;
    }
    __syncthreads();
    Key peak = 0;
    for (int i = lane(); i < segments_; i += kWarp) peak = max(peak, shared().peaks[i]);
    best_ = warp_max(peak);
  }

  __device__ float highest() const {
    const auto rank = static_cast<unsigned>(best_ >> call_.token_bits);
    return __uint_as_float(rank >> 31 != 0 ? rank ^ 0x80000000 : ~rank);
  }

  __device__ Token draw() const {
    if (question_.order == DrawOrder::likeliest_only) return token_of(best_);
    Key least = question_.top_k > 0 ? select({true}, 0, question_.top_k) : 0;
    if (question_.top_p != ~Amount{0}) {
      const Measure weight = {false, question_.scale};
      least = select(weight, least, __umul64hi(question_.top_p, sum(weight, least).total - 1) + 1);
    }
    const Measure weight = {false, question_.scale, question_.min_p};
    const Sums sums = sum(weight, least);
    const Amount target = __umul64hi(question_.share, sums.total) + 1;
    if (question_.order == DrawOrder::by_logit) return token_of(select(weight, least, target));
    const Found found = shared().bins.find(sums, target);
    return token_of(select(weight, 0, found.rest, found.bin));
  }

  __device__ void score(Token token, Answer& answer) const {
    const Amount total = sum({false, kLog2E}, 0).total;
    if (thread() == 0) {
      answer.total = static_cast<float>(total) / call_.unit;
      answer.logit = logits_[token];
      answer.likely_count = question_.likeliest;
    }
    if (question_.likeliest == 0) return;
    const Key least = select({true}, 0, question_.likeliest);
    for_each_segment(least, [&](int segment) {
      for_each_in(segment, [&](float logit, Key key) {
        if (key < least) return;
        const unsigned place = atomicAdd(&shared().gathered, 1U);
        answer.likely_tokens[place] = token_of(key);
        answer.likely_logits[place] = logit;
      });
    });
  }

 private:
  __device__ static Shared& shared() { return shared_memory<Shared>(); }

  __device__ static Key warp_max(Key key) {
#pragma unroll
    for (int apart = 1; apart < kWarp; apart *= 2) {
      key = max(key, __shfl_xor_sync(kAllLanes, key, apart));
    }
    return key;
  }

  __device__ Key token_mask() const { return (Key{1} << call_.token_bits) - 1; }
  __device__ Token token_of(Key key) const { return static_cast<Token>(~key & token_mask()); }

  /// Of equal logits, the lower token has the greater key. −0 counts as 0, and NaN as +∞.
  __device__ Key key_of(float logit, Token token) const {
    const unsigned bits = __float_as_uint(__fadd_rn(fminf(logit, INFINITY), 0));
    const unsigned rank = bits >> 31 != 0 ? ~bits : bits | 0x80000000;
    return Key{rank} << call_.token_bits | (~static_cast<Key>(token) & token_mask());
  }

  __device__ Amount amount_of(const Measure& measure, float logit) const {
    if (measure.counts) return 1;
    const float weight = fast_exp2((logit - highest()) * measure.scale);
    return weight >= measure.least ? __float2ull_rz(weight * call_.unit) : 0;
  }

  __device__ int changes_before(int segment, int changes) const {
    int first = 0;
    for (int end = changes; first < end;) {
      const int middle = (first + end) / 2;
      if (changes_[middle].token < Index{segment} * call_.segment_tokens) {
        first = middle + 1;
      } else {
        end = middle;
      }
    }
    return first;
  }

  /// What is finite stays so.
  __device__ float changed(float logit, const LogitChange& change) const {
    if (!(fabsf(logit) < INFINITY)) return logit;
    logit += change.bias;
    if (change.is_recent != 0) {
      logit = logit > 0 ? logit / question_.penalty : logit * question_.penalty;
    }
    return fminf(fmaxf(logit, -FLT_MAX), FLT_MAX);
  }

  /// A warp calls visit(logit, key) for each token.
  template <class Visit>
  __device__ void for_each_in(int segment, const Visit& visit) const {
    constexpr int kEach = kLogitsPerLoad / kWarp;
    const int start = segment * call_.segment_tokens;
    const int end = start + min(call_.segment_tokens, call_.vocabulary - start);
#pragma unroll 1
    for (int first = start + lane(); first < end; first += kLogitsPerLoad) {
      float logits[kEach];
#pragma unroll
      for (int i = 0; i < kEach; ++i) logits[i] = logits_[min(first + i * kWarp, end - 1)];
#pragma unroll 1
      for (int c = shared().first_changes[segment]; c < shared().first_changes[segment + 1]; ++c) {
        const int apart = changes_[c].token - first;
        if (apart < 0 || apart >= kLogitsPerLoad || apart % kWarp != 0) continue;
        const float logit = changed(logits_[first + apart], changes_[c]);
#pragma unroll
        for (int i = 0; i < kEach; ++i) logits[i] = apart == i * kWarp ? logit : logits[i];
      }
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        if (first + i * kWarp < end) visit(logits[i], key_of(logits[i], first + i * kWarp));
      }
    }
  }

  /// Shares out among the warps those that hold a key of at least `least`.
  template <class Visit>
  __device__ void for_each_segment(Key least, const Visit& visit) const {
#pragma unroll 1
    for (int segment = warp(); segment < segments_; segment += threads() / kWarp) {
      if (shared().peaks[segment] >= least) visit(segment);
    }
  }

  /// Over the keys from `least` on, with a bin for each segment.
  __device__ Sums sum(const Measure& measure, Key least) const {
    for_each_segment(least, [&](int segment) {
      Amount own = 0;
      for_each_in(segment, [&](float logit, Key key) {
        if (key >= least) own += amount_of(measure, logit);
      });
      own = running_sum(own);
      if (lane() == kWarp - 1) shared().bins.add(segment, own);
    });
    return shared().bins.take();
  }

  /// Goes down from the best key to `least`, and returns the one at which the running sum reaches
  /// `target`. If it is given one segment, it goes through that in the order of the tokens.
  __device__ Key select(const Measure& measure, Key least, Amount target,
                        int only = kEverySegment) const {
    const Key mask = only == kEverySegment ? ~Key{0} : token_mask();
    int band = only == kEverySegment ? 0 : kBands;
    Key high = min(best_, mask);
    const auto next_band = [&] {
      if (++band > kBands) return least;
      return max(least, min(high, key_of(highest() - static_cast<float>(band) * kBandWidth, 0)));
    };
    for (Key low = next_band();;) {
      const int shift = max(0, __clzll(threads() - 1) - __clzll(static_cast<Index>(high - low)));
      for_each_segment(low, [&](int segment) {
        if (only != kEverySegment && segment != only) return;
        for_each_in(segment, [&](float logit, Key key) {
          const Key depth = high - (key & mask);
          const Amount amount = depth <= high - low ? amount_of(measure, logit) : 0;
          if (amount > 0) shared().bins.add(static_cast<int>(depth >> shift), amount);
        });
      });
      const Sums sums = shared().bins.take();
      if (sums.total < target) {
        if (low == least) return least;  // No target is that high, but a GPU must never hang.
        target -= sums.total;
        high = low - 1;
        low = next_band();
        continue;
      }
      const Found found = shared().bins.find(sums, target);
      high -= static_cast<Key>(found.bin) << shift;
      if (shift == 0) return high;
      least = low = high - min(high - low, (Key{1} << shift) - 1);
      target = found.rest;
    }
  }

  const SamplingCall& call_;
  const RowQuestion& question_;
  const float* logits_;
  const LogitChange* changes_;
  int segments_;
  Key best_ = 0;
};

}  // namespace sampling

__global__ __launch_bounds__(kMostSamplingThreads)  //
    void answer_questions(const __grid_constant__ SamplingCall call) {
  const RowQuestion question = call.questions[blockIdx.x];
  Answer& answer = call.answers[blockIdx.x];
  sampling::Row row(call, question);
  row.survey(question.changes);
  Token token = question.token;
  if (fabsf(row.highest()) < INFINITY) {
    if (question.order != DrawOrder::no_draw) token = row.draw();
    if (question.likeliest >= 0) {
      if (question.changes > 0) row.survey(0);
      row.score(token, answer);
    }
  }
  if (thread() != 0) return;
  answer.highest = row.highest();
  answer.token = token;
}

Entry sampling_entry() {
  return {reinterpret_cast<const void*>(answer_questions), sizeof(sampling::Shared)};
}

}  // namespace retain::gpu
