#include "backend/cuda/rows/parameters.hpp"

#include <vector>

#include "base/fail.hpp"

namespace retain::cuda::detail {

void Parameters::add(const Weights& weights) {
  const MatrixKey key = {weights.data, weights.outputs};
  if (!matrices_.contains(key)) matrices_.emplace(key, std::make_shared<ResidentMatrix>(weights));
}

void Parameters::add(std::span<const float> vector) {
  if (vector.empty() || vectors_.contains(vector.data())) return;
  vectors_.emplace(vector.data(), Buffer::of(vector));
}

void Parameters::add(std::span<const double> vector) {
  if (vector.empty() || vectors_.contains(vector.data())) return;
  vectors_.emplace(vector.data(), Buffer::of(std::vector<float>(vector.begin(), vector.end())));
}

Parameters Parameters::matrices() const {
  Parameters shared;
  shared.matrices_ = matrices_;
  return shared;
}

std::size_t Parameters::bytes() const {
  std::size_t sum = 0;
  for (const auto& entry : matrices_) sum += entry.second->bytes();
  for (const auto& entry : vectors_) sum += entry.second.bytes();
  return sum;
}

const gpu::TiledMatrix& Parameters::of(const Weights& weights) const {
  const auto found = matrices_.find({weights.data, weights.outputs});
  retain::detail::require(found != matrices_.end(), "cuda: a matrix is not on the device");
  return found->second->tiled();
}

const float* Parameters::vector_at(const void* host) const {
  const auto found = vectors_.find(host);
  retain::detail::require(found != vectors_.end(), "cuda: a vector is not on the device");
  return found->second.as<float>();
}

}  // namespace retain::cuda::detail
