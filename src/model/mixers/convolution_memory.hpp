#pragma once

#include "model/mixers/mixer_memory.hpp"
#include "ops/rows/convolution.hpp"

namespace retain::detail {

/// The latest inputs to a layer's convolutions: q, k and v side by side.
class ConvolutionMemory final : public MemoryOf<ConvolutionMemory, ConvolutionTail> {
 public:
  explicit ConvolutionMemory(ConvolutionTail tail) : MemoryOf(std::move(tail)) {}
  /// Empty, and able to go back `undo` tokens.
  ConvolutionMemory(Index width, Index taps, Index undo);

  // The tail only follows the stream's position.
  void undo(Index /*tokens*/) override {}
  void reset() override {}
  void lend_undo(Index tokens, std::uint64_t position) override;
  void save(StateWriter& file, const std::string& prefix, std::uint64_t position) const override;
  void load(const StateReader& file, const std::string& prefix, std::uint64_t position) override;

 private:
  /// Of the rows that the tokens from `position` on will read.
  Dims dims_at(std::uint64_t position) const;
};

}  // namespace retain::detail
