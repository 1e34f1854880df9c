// The seam for softmax attention in float32, for any shape, type and strides. `append` puts a
// call's keys and values into the caches, `attend` takes its queries through those, and `join`
// follows if that was spread.
//
// Keys lie in tiles on a grid of absolute positions, which are dealt in turn to strands. A query
// has a running softmax for each strand, and joins those in their order, whether one block has
// summed them all or each has had its own. So no bit depends on how a stream is cut or batched.
#pragma once

#include "cuda/attention/sight.hpp"

namespace retain::gpu {

/// What a cache holds. Codes are those of cpu/attention/slot.hpp.
enum class Storage { f32, bf16, f16, codes };

/// What a stored key must be multiplied by, if not by a scale of its own. A turn can take a channel
/// to √2 times the largest float16.
RETAIN_ON_BOTH inline float key_scale(Storage storage) { return storage == Storage::f16 ? 2 : 1; }

/// A row of a cache is one token: the turned key and then the value of each head, and with codes
/// after all those the two scales of each head. Channels 2i and 2i + 1 of a key are pair i.
struct CacheLayout {
  static constexpr int kChannelStep = 8;

  RETAIN_ON_BOTH int number_bytes() const { return storage == Storage::f32 ? 4 : 2; }
  // In bytes from the start of a row.
  RETAIN_ON_BOTH Index key_of(int head) const {
    return Index{head} * (key_channels + value_channels) * number_bytes();
  }
  RETAIN_ON_BOTH Index value_of(int head) const {
    return key_of(head) + Index{key_channels} * number_bytes();
  }
  RETAIN_ON_BOTH Index scales_of(int head) const { return key_of(heads) + Index{8} * head; }

  Storage storage;
  int heads;
  int key_channels, value_channels;  ///< Filled up with zeros to a multiple of kChannelStep.
  Index row_bytes;
};

/// One stream's share of a call.
struct AttentionStream {
  char *q, *k, *v, *out;  ///< Of its first token.
  char* cache;            ///< Null if that has no room, which gives NaN.
  Sight sight;
  int tokens;  ///< Perhaps none. Their rows must not be any that their queries see.
};

struct AttentionCall {
  int group;                          ///< Heads for each head of the cache.
  int key_group;                      ///< Heads of the cache for each head of k and v.
  int pairs, split_pairs, value_dim;  ///< As in Call.
  float scale;
  const std::uint64_t* theta;  ///< [H, P]
  const float* log2_decay;     ///< [H, key_channels / 2], finite. Null if every λ is 1.
  const float* slope;          ///< [H]
  CacheLayout cache;

  Array q, k, v, out;  ///< For their types and strides. Each stream has its own data.
  const AttentionStream* streams;

  /// The grid is [streams, parts] for `append`, whose warps take a stream's heads and tokens in
  /// turn, and else [streams, parts, heads of the cache, slices, spread]. There a part is some of
  /// the queries that share a head of the cache, and a slice kAttendColumns of Dv.
  int parts, slices;
  int spread;  ///< 1, or kStrands
  /// `attend` and `join` pass over the streams that have fewer or more.
  int least_tokens, most_tokens;
  char* partials;  ///< [streams, H · most_tokens, slices, kStrands] of kPartialBytes, if spread
};

constexpr int kAttentionThreads = 128;
constexpr int kAttentionWarps = kAttentionThreads / kWarp;
constexpr int kAttendColumns = 4 * kWarp;
/// The queries in a part of `attend`. `join` has one for each warp.
constexpr int kFewQueries = 8, kManyQueries = 32;
/// Once a window has left the kept keys behind, they have the first strands to themselves.
constexpr int kKeptStrands = 4, kRecentStrands = 32, kStrands = kKeptStrands + kRecentStrands;
constexpr int kPartialBytes = 4 * (kAttendColumns + 8);

/// `open` describes streams whose clocks are on the device, and advances those.
struct OpenCall {
  Call call;
  AttentionStream* streams;  ///< For streams [first_stream, first_stream + count) of the call.
  int first_stream, count;
  int first_token, tokens;  ///< No more of each than these.
};

struct AppendKernels {
  Entry open, append;
};
struct AttendKernels {
  Entry few, many, join;
};
AppendKernels append_kernels();
AttendKernels attend_kernels();

}  // namespace retain::gpu
