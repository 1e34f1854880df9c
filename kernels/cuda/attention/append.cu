// Puts a call's keys, turned, and its values into the caches. A warp takes one head of one token.
#include "cuda/attention/heads.cuh"

namespace retain::gpu {
namespace {

/// Rounds one key or value as cpu::round_to_codes does.
class Coder {
 public:
  /// The whole warp calls it, each lane with the bits of the largest size that it has seen.
  __device__ explicit Coder(unsigned largest) : largest_(max(largest, (kPlaces + 1) << 23)) {
    for (int far = 1; far < kWarp; far *= 2) {
      largest_ = max(largest_, __shfl_xor_sync(kAllLanes, largest_, far));
    }
  }

  __device__ static unsigned size_of(float x) { return __float_as_uint(x) & 0x7FFFFFFF; }

  __device__ float scale() const {
    return largest_ < size_of(INFINITY) ? __uint_as_float(exponent() << 23) : NAN;
  }
  __device__ Packed pack(float2 x) const { return __byte_perm(code(x.x), code(x.y), 0x5410); }

 private:
  static constexpr unsigned kPlaces = 14;
  static constexpr int kMostCode = 32767;

  __device__ unsigned exponent() const { return (largest_ >> 23) - kPlaces; }
  __device__ int code(float x) const {
    const int whole = __float2int_rn(x * __uint_as_float((254 - exponent()) << 23));
    return max(-kMostCode, min(whole, kMostCode));
  }

  unsigned largest_;
};

/// The whole warp calls it. two_at(i) gives channels 2i and 2i + 1.
template <class TwoAt>
__device__ void put(Storage storage, int channels, const TwoAt& two_at, char* to, float* scale) {
  unsigned largest = 0;
#pragma unroll 1
  for (int i = lane(); storage == Storage::codes && 2 * i < channels; i += kWarp) {
    const float2 x = two_at(i);
    largest = max(largest, max(Coder::size_of(x.x), Coder::size_of(x.y)));
  }
  const Coder coder(largest);
  if (storage == Storage::codes && lane() == 0) *scale = coder.scale();
#pragma unroll 1
  for (int i = lane(); 2 * i < channels; i += kWarp) {
    const float2 x = two_at(i);
    if (storage == Storage::f32) {
      reinterpret_cast<float2*>(to)[i] = x;
    } else {
      reinterpret_cast<Packed*>(to)[i] = storage == Storage::codes ? coder.pack(x)
                                         : storage == Storage::f16 ? pack_f16(x.x, x.y)
                                                                   : pack_bf16(x.x, x.y);
    }
  }
}

__device__ void put_head(const AttentionCall& call, const AttentionStream& stream, int token,
                         int head) {
  const CacheLayout& cache = call.cache;
  const Rows k = head_of(call.k, stream.k, head / call.key_group);
  const Rows v = head_of(call.v, stream.v, head / call.key_group);
  const float shrink = 1 / key_scale(cache.storage);
  const auto key_at = [&](int pair) {
    const float2 key =
        turned_pair(call, k, token, pair, head * call.group, stream.sight.position(token));
    return float2{shrink * key.x, shrink * key.y};
  };
  const auto value = [&](int c) { return c < call.value_dim ? v.load(token, c) : 0; };
  const auto value_at = [&](int i) { return float2{value(2 * i), value(2 * i + 1)}; };
  char* row = stream.cache + stream.sight.row_of(token) * cache.row_bytes;
  auto* scales = reinterpret_cast<float*>(row + cache.scales_of(head));
  put(cache.storage, cache.key_channels, key_at, row + cache.key_of(head), scales);
  put(cache.storage, cache.value_channels, value_at, row + cache.value_of(head), scales + 1);
}

__device__ void spoil_outputs(const AttentionCall& call, char* data, int token, int cached_head) {
  for (int head = cached_head * call.group; head < (cached_head + 1) * call.group; ++head) {
    const Rows out = head_of(call.out, data, head);
#pragma unroll 1
    for (int c = lane(); c < call.value_dim; c += kWarp) out.store(token, c, NAN);
  }
}

}  // namespace

__global__ __launch_bounds__(kAttentionThreads)  //
    void append_keys(const __grid_constant__ AttentionCall call) {
  const AttentionStream stream = call.streams[blockIdx.x / call.parts];
  const int heads = call.cache.heads;
  for (int i = blockIdx.x % call.parts * kAttentionWarps + warp(); i < stream.tokens * heads;
       i += call.parts * kAttentionWarps) {
    const int token = i / heads;
    if (stream.cache == nullptr) {
      spoil_outputs(call, stream.out, token, i % heads);
    } else if (stream.sight.lasts(token, stream.tokens)) {
      put_head(call, stream, token, i % heads);
    }
  }
}

/// A thread takes a stream.
__global__ __launch_bounds__(kAttentionThreads)  //
    void open_streams(const __grid_constant__ OpenCall open) {
  const Call& call = open.call;
  const int index = blockIdx.x * kAttentionThreads + thread();
  if (index >= open.count) return;
  const int stream = open.first_stream + index;
  const int slot = call.slots != nullptr ? call.slots[stream] : stream;
  const int length = call.lengths != nullptr ? min(call.lengths[stream], call.tokens) : call.tokens;
  if (length <= open.first_token || slot < 0 || slot >= call.slot_count) {
    open.streams[index] = {};
    return;
  }
  const int tokens = min(length - open.first_token, open.tokens);
  const auto first_of = [&](const Array& array) {
    return Rows(array, stream, 0).row(open.first_token);
  };
  Clock& clock = call.clocks[slot];
  const Sight sight = sight_of(call, clock);
  char* cache = sight.overflows(tokens) ? nullptr : Rows(call.cached_keys, slot, 0).first;
  open.streams[index] = {first_of(call.q),
                         first_of(call.k),
                         first_of(call.v),
                         first_of(call.out),
                         cache,
                         sight,
                         tokens};
  if (cache == nullptr) {
    clock.refused = kCacheFull;
  } else {
    clock.position += tokens;
    clock.taken += tokens;
  }
}

AppendKernels append_kernels() {
  return {{reinterpret_cast<const void*>(open_streams), 0},
          {reinterpret_cast<const void*>(append_keys), 0}};
}

}  // namespace retain::gpu
