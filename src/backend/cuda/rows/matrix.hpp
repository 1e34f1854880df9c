#pragma once

#include "backend/cuda/step/buffer.hpp"
#include "cuda/rows/tiles.hpp"
#include "ops/rows/product.hpp"

namespace retain::cuda::detail {

using retain::detail::Weights;

/// A matrix of weights on the device, in the tiles that the kernels read.
class ResidentMatrix {
 public:
  /// Throws Error if it has more than 2²⁵ inputs or outputs.
  explicit ResidentMatrix(const Weights& weights);

  const gpu::TiledMatrix& tiled() const { return tiled_; }
  std::size_t bytes() const { return tiles_.bytes() + scales_.bytes(); }

 private:
  Buffer tiles_, scales_;
  gpu::TiledMatrix tiled_ = {};
};

}  // namespace retain::cuda::detail
