// This is in retain::cuda, so that a program which never asks for a GPU links nothing of CUDA's.
#include <utility>

#include "backend/cuda/runtime.hpp"
#include "base/fail.hpp"
#include "model/cuda/cuda_placement.hpp"
#include "model/model_data.hpp"

retain::Model retain::Model::with_backend(Backend backend) const {
  if (backend == Backend::cpu) return detail::on_cpu(*this);
  detail::require(backend == Backend::cuda, "there is no backend ", static_cast<int>(backend));
  if (this->backend() == backend) return *this;
  detail::ModelData copy = detail::data_of(*this);
#if RETAIN_HAS_CUDA
  copy.placement = detail::empty_cuda_placement();
#else
  cuda::detail::open_device();  // It throws, and says what the build lacks.
#endif
  return detail::make_model(std::move(copy));
}
