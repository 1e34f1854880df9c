#include "calibrate/moments.hpp"

#include "ops/rows/product.hpp"

namespace retain::detail {

InputMoments::InputMoments(Index inputs) {
  for (Index first = 0; first < inputs; first += kPanel) {
    panels_.emplace_back(kPanel * panel_width(first));
  }
}

void InputMoments::add(Workers& workers, const Activations& x) {
  rows_ += x.count;
  AlignedFloats storage(std::ssize(panels_) * kPanel * x.count);
  const Activations transposed = {storage.data(), std::ssize(panels_) * kPanel, x.count};
  for (Index first = 0; first < x.width; first += cpu::kPanel) {
    for (Index row = 0; row < x.count; ++row) {
      for (Index i = first; i < std::min(first + cpu::kPanel, x.width); ++i) {
        transposed.row(i)[row] = x.row(row)[i];
      }
    }
  }
  for (Index first = 0; first < x.width; first += kPanel) {
    const Weights band = {transposed.row(first - first % kBand), DType::f32, panel_width(first),
                          x.count};
    add_projection(workers, transposed.rows(first, kPanel), band,
                   {panels_[first / kPanel].data(), kPanel, band.outputs});
  }
}

}  // namespace retain::detail
