#pragma once

#include <map>
#include <memory>
#include <span>
#include <unordered_map>

#include "backend/cuda/rows/matrix.hpp"

namespace retain::cuda::detail {

/// The device's copies of a model's matrices and vectors, each found by its address on the host.
/// So the originals must stay where they are.
class Parameters {
 public:
  // Each does nothing if it is given what it already has, or an empty vector.
  void add(const Weights& weights);
  void add(std::span<const float> vector);
  /// It is kept in float32.
  void add(std::span<const double> vector);

  /// Shares the matrices, and has no vectors.
  Parameters matrices() const;
  std::size_t bytes() const;

  // These throw Error for what was not added.
  const gpu::TiledMatrix& of(const Weights& weights) const;
  /// Null if the vector or span is empty.
  template <class Range>
  const float* of(const Range& vector) const {
    return vector.empty() ? nullptr : vector_at(vector.data());
  }

 private:
  /// Two matrices may start at one place, where one is the first rows of the other.
  using MatrixKey = std::pair<const void*, Index>;

  const float* vector_at(const void* host) const;

  std::map<MatrixKey, std::shared_ptr<const ResidentMatrix>> matrices_;
  std::unordered_map<const void*, Buffer> vectors_;
};

}  // namespace retain::cuda::detail
