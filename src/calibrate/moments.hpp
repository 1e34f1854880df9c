// What the inputs of a product are like, which decides what each error in its weights costs.
#pragma once

#include <vector>

#include "ops/rows/activations.hpp"

namespace retain::detail {

/// H = Σ xᵀx over rows x. An error e in a row of weights adds e·H·eᵀ to the squared error of its
/// output. Only inputs of one band are paired, so that time and memory are linear in a wide x.
class InputMoments {
 public:
  static constexpr Index kBand = 2048;

  explicit InputMoments(Index inputs);

  void add(Workers& workers, const Activations& x);
  Index rows() const { return rows_; }
  /// For two inputs of one band. It is zero past the last input, to the end of its tile.
  float at(Index i, Index j) const {
    if (i < j) std::swap(i, j);
    return panels_[i / kPanel][i % kPanel * panel_width(i) + j % kBand];
  }

 private:
  static constexpr Index kPanel = 64;

  static Index panel_width(Index input) { return input % kBand / kPanel * kPanel + kPanel; }

  Index rows_ = 0;
  /// The lower triangle, as [kPanel, panel_width] each.
  std::vector<std::vector<float>> panels_;
};

}  // namespace retain::detail
