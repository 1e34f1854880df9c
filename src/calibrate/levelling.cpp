#include "calibrate/levelling.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "import/convert.hpp"

namespace retain::detail {
namespace {

constexpr double kMostFactor = 16;
/// Added to each channel's energy, as a share of the median. A short text leaves some channels far
/// quieter than they can be.
constexpr double kEnergyFloor = 0.1;
/// A layer with more than this in its squared weights could overflow, and is left as it is.
constexpr double kMostEnergy = 0x1p200;

/// The channels that one part makes, and that only these matrices read.
struct Link {
  std::string maker;  ///< Without ".weight" or ".bias"
  std::vector<std::string> readers;
};

std::vector<Link> links_of(const ModelData& model, Index layer, const Tensors& tensors) {
  const Architecture& architecture = model.architecture;
  const std::string prefix = layer_prefix(layer);
  Link mixers = {prefix + "mixer_norm", {}};
  Link up = {prefix + "ffn_norm", {}};
  Link down = {
      prefix + (architecture.ffn_inner_norm == NormKind::none ? "ffn.up" : "ffn.inner_norm"), {}};
  for (const NamedMatrix& matrix : matrices_of(model, layer)) {
    const std::string& name = matrix.name;
    if (name.ends_with(".output.weight")) continue;
    Link& link = name.ends_with(".down.weight")      ? down
                 : name.starts_with(prefix + "ffn.") ? up
                                                     : mixers;
    link.readers.push_back(name);
  }
  std::vector<Link> links;
  // Otherwise the residual stream reads these norms too.
  if (!architecture.is_post_norm) links = {mixers, up};
  // Otherwise the activation stands between the two.
  if (architecture.has_ffn_gate || architecture.ffn_inner_norm != NormKind::none) {
    links.push_back(down);
  }
  std::erase_if(links, [&](const Link& link) { return !tensors.contains(link.maker + ".weight"); });
  return links;
}

std::vector<double> column_energies(const Tensor& matrix) {
  const Weights weights = weights_of(matrix);
  std::vector<float> values(weights.inputs);
  std::vector<double> energies(weights.inputs);
  for (Index row = 0; row < weights.outputs; ++row) {
    copy_row(weights, row, values.data());
    for (Index i = 0; i < weights.inputs; ++i) energies[i] += double{values[i]} * values[i];
  }
  return energies;
}

double total_of(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

/// Each as a multiple of the median, above a floor. All are 1 if there is no such thing.
std::vector<double> relative(std::vector<double> energies) {
  if (!std::isfinite(total_of(energies))) std::ranges::fill(energies, 0);
  std::vector<double> sorted = energies;
  std::ranges::sort(sorted);
  const double median = sorted[sorted.size() / 2];
  for (double& energy : energies) energy = median > 0 ? energy / median + kEnergyFloor : 1;
  return energies;
}

/// Inputs and weights both have 8 bits, so each takes half of a channel's excess.
std::vector<float> factors_for(const InputMoments& moments, const std::vector<double>& of_columns) {
  std::vector<double> of_inputs(of_columns.size());
  for (Index i = 0; i < std::ssize(of_inputs); ++i) of_inputs[i] = moments.at(i, i);
  std::vector<float> factors(of_inputs.size());
  std::ranges::transform(
      relative(of_inputs), relative(of_columns), factors.begin(), [](double input, double column) {
        return static_cast<float>(
            std::clamp(std::sqrt(std::sqrt(input / column)), 1 / kMostFactor, kMostFactor));
      });
  return factors;
}

/// Either may be empty.
struct Factors {
  std::vector<float> dividing_rows;
  std::vector<float> multiplying_columns;
};

Tensor scaled(const Tensor& tensor, const Factors& factors) {
  std::vector<float> values = tensor.floats();
  const Index columns = tensor.size() / tensor.dims[0];
  for (Index row = 0; row < tensor.dims[0]; ++row) {
    const std::span<float> line = std::span(values).subspan(row * columns, columns);
    if (!factors.dividing_rows.empty()) {
      for (float& value : line) value /= factors.dividing_rows[row];
    }
    if (!factors.multiplying_columns.empty()) {
      std::ranges::transform(line, factors.multiplying_columns, line.begin(), std::multiplies());
    }
  }
  return make_tensor(tensor.label, tensor.dims, values);
}

}  // namespace

void level_layer(Workers& workers, const ModelData& model, Index layer, const Tensors& originals,
                 const MomentsOfMatrices& moments, Tensors& converted) {
  std::map<std::string, Factors> factors;
  bool could_overflow = false;
  for (const Link& link : links_of(model, layer, originals)) {
    const Tensor& first = originals.at(link.readers.front());
    // Each reader counts the same, whatever its size.
    std::vector<double> of_columns(first.dims[1]);
    for (const std::string& reader : link.readers) {
      const std::vector<double> energies = column_energies(originals.at(reader));
      const double total = total_of(energies);
      could_overflow |= total > kMostEnergy;
      for (Index i = 0; i < first.dims[1] && total > 0; ++i) of_columns[i] += energies[i] / total;
    }
    const std::vector<float> chosen = factors_for(moments.of(first), of_columns);
    for (const std::string& reader : link.readers) factors[reader].multiplying_columns = chosen;
    for (const char* part : {".weight", ".bias"}) {
      if (originals.contains(link.maker + part)) factors[link.maker + part].dividing_rows = chosen;
    }
  }
  if (could_overflow) return;
  for (const auto& [name, of_tensor] : factors) {
    const Tensor tensor = scaled(originals.at(name), of_tensor);
    converted[name] = tensor.dims.size() == 1
                          ? tensor
                          : convert_matrix(workers, tensor, std::string(name_of(Packing::q8)));
  }
}

}  // namespace retain::detail
