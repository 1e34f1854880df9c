#include "backend/cuda/resident_attention.hpp"

#include <algorithm>
#include <cstring>
#include <numbers>
#include <numeric>

#include "backend/cuda/launcher.hpp"
#include "cpu/attention/slot.hpp"
#include "ops/spec.hpp"

namespace retain::cuda::detail {
namespace {

using gpu::Storage;
using retain::detail::round_up;

ContextData on_current_device() {
  ContextData context;
  context.device.index = current_device();
  return context;
}

/// Empty if nothing decays.
std::vector<float> log2_decays(const Spec& spec, Index padded_pairs) {
  if (std::ranges::all_of(spec.log_decay, [](double log) { return log == 0; })) return {};
  const Index pairs = spec.shape.key_dim / 2;
  std::vector<float> table(spec.shape.heads * padded_pairs);
  for (Index i = 0; i < std::ssize(spec.log_decay); ++i) {
    table[i / pairs * padded_pairs + i % pairs] = static_cast<float>(
        std::numbers::log2e * std::max(spec.log_decay[i], retain::detail::kSteepestLogDecay));
  }
  return table;
}

template <class Visit>
void with_number_of(Storage storage, const Visit& visit) {
  if (storage == Storage::f32) return visit(float());
  if (storage == Storage::codes) return visit(cpu::NarrowCode());
  return storage == Storage::bf16 ? visit(BFloat16()) : visit(Float16());
}

/// Where one key or value lies in the rows, in bytes.
struct StoredVector {
  Index numbers, scale;
  std::span<const Index> places;  ///< Of each of the caller's channels, among those numbers.
  float fixed_scale = 1;          ///< Unless they are codes.
};

/// Calls `match(floats, stored)` for each key and each value of `content`.
template <class Content, class Match>
void for_each_vector(const CacheImage& image, Content& content, const Match& match) {
  const gpu::AttentionCall& call = image.call;
  const gpu::CacheLayout& layout = call.cache;
  std::vector<Index> key_places(Index{2} * call.pairs);
  for (Index i = 0; i < std::ssize(key_places); ++i) {
    key_places[retain::detail::channel_of(call.split_pairs, i / 2, i % 2)] = i;
  }
  std::vector<Index> value_places(call.value_dim);
  std::iota(value_places.begin(), value_places.end(), 0);
  const gpu::Sight sight(ring_of(image.reach, image.rows), image.position, image.taken);
  for (Index i = 0; i < content.tokens; ++i) {
    const Index token = i < image.reach.keep ? sight.oldest() + i : i - content.tokens;
    const Index row = sight.row_of(static_cast<int>(token)) * layout.row_bytes;
    for (int head = 0; head < layout.heads; ++head) {
      const Index entry = head * content.tokens + i;
      const Index scales = row + layout.scales_of(head);
      match(&content.keys[entry * key_places.size()],
            StoredVector{row + layout.key_of(head), scales, key_places,
                         gpu::key_scale(layout.storage)});
      match(&content.values[entry * value_places.size()],
            StoredVector{row + layout.value_of(head), scales + 4, value_places});
    }
  }
}

}  // namespace

ResidentAttention::ResidentAttention(const retain::Attention& op)
    : ResidentOperator(on_current_device(), op.spec(), op.options()) {
  const auto cached_heads = static_cast<int>(retain::detail::count_cached_heads(spec));
  const auto padded = [](Index channels) {
    return static_cast<int>(round_up(channels, gpu::CacheLayout::kChannelStep));
  };
  const std::vector<float> decays = log2_decays(spec, padded(spec.shape.key_dim) / 2);
  if (!decays.empty()) {
    log2_decay_ = allocate(std::span(decays).size_bytes());
    upload(nullptr, log2_decay_.get(), decays.data(), std::span(decays).size_bytes());
  }
  call.cache_group = common_.group = call.heads / cached_heads;
  common_.key_group = call.group / common_.group;
  common_.pairs = call.pairs;
  common_.split_pairs = call.split_pairs;
  common_.value_dim = call.value_dim;
  common_.scale = call.scale;
  common_.theta = call.tables.theta;
  common_.log2_decay = reinterpret_cast<const float*>(log2_decay_.get());
  common_.slope = call.tables.slope;
  common_.cache = {Storage::f32, cached_heads, padded(spec.shape.key_dim), padded(call.value_dim),
                   0};
}

gpu::AttentionCall ResidentAttention::call_for(Storage storage) const {
  constexpr Index kSectorBytes = 32;
  gpu::AttentionCall result = common_;
  gpu::CacheLayout& layout = result.cache;
  layout.storage = storage;
  layout.row_bytes =
      round_up(layout.scales_of(storage == Storage::codes ? layout.heads : 0), kSectorBytes);
  return result;
}

Index rows_for_ever(const Reach& reach, Index spare) {
  return reach.keep + reach.tokens() + reach.period() - 1 + spare;
}

gpu::Ring ring_of(const Reach& reach, Index rows) {
  require(rows <= kMostTokens, "attention: a cache on the GPU holds at most ", kMostTokens,
          " tokens");
  // No stream that fits can tell a larger count from this one.
  const auto capped = [](Index count) {
    return static_cast<int>(std::min(count, kMostTokens + 1));
  };
  return {reach.mask == Mask::causal   ? gpu::Weighting::causal
          : reach.mask == Mask::window ? gpu::Weighting::window
                                       : gpu::Weighting::blockwise,
          capped(reach.block), capped(reach.keep), static_cast<int>(rows)};
}

Index CacheImage::bytes() const {
  return static_cast<Index>(std::min<std::uint64_t>(taken, rows)) * call.cache.row_bytes;
}

Index CacheImage::held_tokens() const {
  return static_cast<Index>(std::min<std::uint64_t>(taken, reach.visible(position)));
}

CacheContent CacheImage::content_of(std::span<const char> image) const {
  CacheContent content = {position, held_tokens()};
  if (reach.keep > 0) content.dropped = static_cast<Index>(taken) - content.tokens;
  content.keys.resize(call.cache.heads * content.tokens * 2 * call.pairs);
  content.values.resize(call.cache.heads * content.tokens * call.value_dim);
  with_number_of(call.cache.storage, [&]<class Number>(Number) {
    for_each_vector(*this, content, [&](float* to, const StoredVector& stored) {
      float scale = stored.fixed_scale;
      if (call.cache.storage == Storage::codes) std::memcpy(&scale, &image[stored.scale], 4);
      const auto* numbers = reinterpret_cast<const Number*>(&image[stored.numbers]);
      for (const Index place : stored.places) *to++ = scale * static_cast<float>(numbers[place]);
    });
  });
  return content;
}

std::vector<char> CacheImage::rows_of(const CacheContent& content) const {
  std::vector<char> image(bytes());
  with_number_of(call.cache.storage, [&]<class Number>(Number) {
    std::vector<Number> rounded(std::max(call.cache.key_channels, call.cache.value_channels));
    for_each_vector(*this, content, [&](const float* from, const StoredVector& stored) {
      const Index count = std::ssize(stored.places);
      if constexpr (std::is_same_v<Number, cpu::NarrowCode>) {
        const float scale = cpu::round_to_codes(from, count, rounded.data());
        std::memcpy(&image[stored.scale], &scale, 4);
      } else {
        std::transform(from, from + count, rounded.begin(),
                       [&](float x) { return Number(x / stored.fixed_scale); });
      }
      auto* numbers = reinterpret_cast<Number*>(&image[stored.numbers]);
      for (Index i = 0; i < count; ++i) numbers[stored.places[i]] = rounded[i];
    });
  });
  return image;
}

}  // namespace retain::cuda::detail
