// Runs a model one layer at a time, so that only that layer need be resident.
#pragma once

#include <map>
#include <span>
#include <string>
#include <utility>

#include "calibrate/moments.hpp"
#include "model/model_data.hpp"

namespace retain::detail {

/// Tensors by their names in the whole model.
using Tensors = std::map<std::string, Tensor>;

/// The moments of each matrix's inputs. Matrices that read the same rows share them.
class MomentsOfMatrices {
 public:
  void add(Workers& workers, const Activations& x, const std::vector<Weights>& readers);
  const InputMoments& of(const Tensor& matrix) const;

 private:
  /// Its bytes and its inputs, since a checkpoint's matrices may share their bytes.
  using Matrix = std::pair<const void*, Index>;

  std::map<Matrix, Matrix> first_readers_;
  std::map<Matrix, InputMoments> moments_;
};

std::span<const NamedMatrix> matrices_of(const ModelData& model, Index layer);

/// What the first layer takes for these tokens, [tokens, width].
std::vector<float> look_up(const Tensor& embedding, std::span<const Token> tokens);

/// Takes whole passages, [tokens, width], through one layer of a model that has these tensors. The
/// first layer includes what follows the embedding, and the last one the final norm.
/// If there are `moments`, the inputs of each product are added to them.
void run_layer(Context& context, const Architecture& architecture, const Tensors& tensors,
               Index layer, std::span<float> rows, MomentsOfMatrices* moments = nullptr);

}  // namespace retain::detail
