#include <algorithm>
#include <cmath>
#include <random>

#include "import/convert.hpp"
#include "model/build.hpp"
#include "model/tables.hpp"

namespace retain::detail {
namespace {

class RandomTensors : public TensorSource {
 public:
  RandomTensors(Context& context, const Shape& heads, WeightType weights)
      : workers_(Workers::of(context)), tables_(Spec::retnet(heads)), weights_(weights) {}

  Tensor take(const std::string& name, const Dims& dims) override {
    if (name.ends_with(".theta")) return tables_.theta;
    if (name.ends_with(".log_decay")) return tables_.log_decay;
    return make_tensor(name, dims, std::vector<float>(element_count(dims), 1));
  }

  /// One band of rows is drawn and then repeated, which is much quicker. `outputs` is whole bands.
  Tensor take_matrix(const std::string& name, MatrixRole role, Index outputs,
                     Index inputs) override {
    constexpr Index kBand = cpu::kTileOutputs;
    const float limit = std::sqrt(3 / static_cast<float>(inputs));
    std::uniform_real_distribution<float> draw(-limit, limit);
    std::vector<float> values(kBand * inputs);
    for (float& value : values) value = draw(random_);
    const Tensor band = convert_rows(workers_, make_tensor(name, {kBand, inputs}, values), 0, kBand,
                                     matrix_type(weights_, role, {outputs, inputs}));

    const auto bytes = std::make_shared<AlignedBytes>(outputs / kBand * band.bytes.size());
    for (auto to = bytes->begin(); to != bytes->end();) to = std::ranges::copy(band.bytes, to).out;
    return {name, band.type, {outputs, inputs}, {bytes->data(), bytes->size()}, bytes};
  }

 private:
  Workers& workers_;
  Tables tables_;
  WeightType weights_;
  std::minstd_rand random_;
};

}  // namespace
}  // namespace retain::detail

retain::Model retain::random_retnet(Context& context, WeightType weights) {
  detail::Architecture architecture;
  architecture.info = {.dialect = "retain", .vocabulary = 32000, .width = 2048, .layers = 24};
  architecture.heads = {.heads = 8, .key_dim = 256, .value_dim = 512};
  architecture.ffn_width = 2816;
  architecture.layout = PairLayout::half;
  detail::RandomTensors tensors(context, architecture.heads, weights);
  return make_model(build_model(architecture, tensors));
}
