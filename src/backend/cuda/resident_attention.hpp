#pragma once

#include <span>
#include <vector>

#include "backend/cuda/resident_operator.hpp"
#include "cuda/attention/attention.hpp"
#include "ops/attention/cache.hpp"

namespace retain::cuda::detail {

using retain::detail::CacheContent;
using retain::detail::Reach;

/// A ring has rows for so many tokens beyond those that a query sees, since a call's keys go in
/// before its first query looks back.
constexpr Index kSpareRows = 192;

/// Attention with its tables on the current device. Immutable.
struct ResidentAttention : ResidentOperator {
  explicit ResidentAttention(const retain::Attention& op);

  /// All but the arrays, the streams and the grid.
  gpu::AttentionCall call_for(gpu::Storage storage) const;

 private:
  DeviceMemory log2_decay_;
  gpu::AttentionCall common_ = {};
};

/// The rows with which a cache serves for ever, and `spare` more. No causal one has that many.
Index rows_for_ever(const Reach& reach, Index spare);
/// Throws Error if the rows are too many for the kernels.
gpu::Ring ring_of(const Reach& reach, Index rows);

/// Converts between what a cache means and how the device holds it.
struct CacheImage {
  /// Of the first rows, which alone are in use.
  Index bytes() const;
  /// Of the content.
  Index held_tokens() const;

  CacheContent content_of(std::span<const char> image) const;
  /// `content` must have `taken` tokens, with those that were dropped.
  std::vector<char> rows_of(const CacheContent& content) const;

  gpu::AttentionCall call;
  Reach reach;
  Index rows;
  std::uint64_t position;  ///< Of the next token.
  std::uint64_t taken;     ///< Since the first.
};

}  // namespace retain::cuda::detail
