#include "model/mixers/convolution_memory.hpp"

#include <algorithm>

namespace retain::detail {

ConvolutionMemory::ConvolutionMemory(Index width, Index taps, Index undo)
    : MemoryOf({width, taps - 1, taps + undo, AlignedFloats((taps + undo) * width)}) {}

void ConvolutionMemory::lend_undo(Index tokens, std::uint64_t position) {
  ConvolutionMemory other(held_.width, held_.lookback + 1, tokens);
  for (std::uint64_t from = position - dims_at(position)[0]; from < position; ++from) {
    std::copy_n(held_.row(from), held_.width, other.held_.row(from));
  }
  held_ = std::move(other.held_);
}

void ConvolutionMemory::save(StateWriter& file, const std::string& prefix,
                             std::uint64_t position) const {
  const Dims dims = dims_at(position);
  std::vector<float> rows(element_count(dims));
  for (Index i = 0; i < dims[0]; ++i) {
    std::copy_n(held_.row(position - dims[0] + i), held_.width, &rows[i * held_.width]);
  }
  file.add(prefix + "convolution", dims, std::move(rows));
}

void ConvolutionMemory::load(const StateReader& file, const std::string& prefix,
                             std::uint64_t position) {
  const Dims dims = dims_at(position);
  const std::vector<float> rows = file.get<float>(prefix + "convolution", dims);
  for (Index i = 0; i < dims[0]; ++i) {
    std::copy_n(&rows[i * held_.width], held_.width, held_.row(position - dims[0] + i));
  }
}

Dims ConvolutionMemory::dims_at(std::uint64_t position) const {
  return {static_cast<Index>(std::min<std::uint64_t>(position, held_.lookback)), held_.width};
}

}  // namespace retain::detail
