// No floating-point product here feeds a sum, so no compiler can fuse the two and change a result.
#include "ops/rows/quantize.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "cpu/common/half.hpp"
#include "ops/rows/coded_block.hpp"

namespace retain::detail {
namespace {

using cpu::kQ4Levels;
using cpu::kTileInputs;
using cpu::kTileOutputs;

constexpr std::string_view kQ8Name = "q8_32x32";
constexpr std::string_view kQ4Name = "q4_32x32";

/// To the nearest whole number, ties to even, in a way that vectorises. For sizes below 2²².
int nearest(float value) {
  constexpr float kShift = 0x1.8p23F;
  return static_cast<int>((value + kShift) - kShift);
}

CodedBlock code_q8(const Block& block, float peak) {
  // The scale is rounded up, so that no code passes 127.
  const std::uint32_t exact = cpu::bits_of(std::abs(peak) / 127);
  CodedBlock coded = {.scale = static_cast<std::uint16_t>((exact + 0xFFFF) >> 16)};
  const float scale = cpu::widen_bf16(coded.scale);
  for (Index i = 0; i < kTileInputs; ++i) {
    coded.codes[i] = static_cast<std::int8_t>(nearest(block[i] / scale));
  }
  return coded;
}

/// Plain rounding puts a block's peak on the last level. This tries the peak at several places
/// near either end, fits a scale to each result by least squares, and keeps the closest fit.
class Q4Coder {
 public:
  constexpr Q4Coder() {
    for (int step = -kSteps; step <= kSteps; ++step) {
      codes_[step + kSteps] = nearest_q4_code(step, kStepsPerLevel);
      for (int trial = 0; trial < kTrials; ++trial) {
        const auto code = nearest_q4_code(step * kQ4PeakPlaces[trial], kSteps);
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): a level is a number.
        levels_[step + kSteps][trial] = kQ4Levels[code];
      }
    }
  }

  CodedBlock code(const Block& block, float peak) const {
    CodedBlock coded = {.scale = cpu::narrow_bf16(best_scale(block, peak))};
    const float step = cpu::widen_bf16(coded.scale) / kStepsPerLevel;
    for (Index i = 0; i < kTileInputs; ++i) {
      // Every boundary between levels lies on a step, so rounding down loses nothing.
      const int place = static_cast<int>(block[i] / step + kSteps);
      coded.codes[i] = codes_[std::clamp(place, 0, 2 * kSteps)];
    }
    return coded;
  }

 private:
  static constexpr int kSteps = 256;
  static constexpr int kStepsPerLevel = 4;
  static constexpr int kTrials = kQ4PeakPlaces.size();

  float best_scale(const Block& block, float peak) const {
    std::array<std::int16_t, kTileInputs> steps = {};
    for (Index i = 0; i < kTileInputs; ++i) {
      steps[i] = static_cast<std::int16_t>(nearest(block[i] / (peak / kSteps)));
    }
    std::array<int, kTrials> products = {};
    std::array<std::uint16_t, kTrials> squares = {};
    for (const std::int16_t step : steps) {
      const auto& levels = levels_[step + kSteps];
#pragma GCC unroll 1  // Unrolled first, it would not be vectorised.
      for (int trial = 0; trial < kTrials; ++trial) {
        products[trial] += static_cast<std::int16_t>(levels[trial] * step);
        squares[trial] += static_cast<std::uint16_t>(levels[trial] * levels[trial]);
      }
    }
    float best_ratio = 0;
    float best_fit = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      const auto product = static_cast<float>(products[trial]);
      const float ratio = product / static_cast<float>(squares[trial]);
      // The fit is how much of the block's sum of squares the levels explain.
      const float fit = ratio * product;
      best_ratio = fit > best_fit ? ratio : best_ratio;
      best_fit = std::max(fit, best_fit);
    }
    return peak / kSteps * best_ratio;
  }

  /// For a weight in steps of 1 / kSteps of the peak, its level in each trial.
  std::array<std::array<std::int16_t, kTrials>, 2 * kSteps + 1> levels_ = {};
  /// For a weight in steps of 1 / kStepsPerLevel of the scale, its code.
  std::array<std::int8_t, 2 * kSteps + 1> codes_ = {};
};

CodedBlock code_block(const Block& block, Packing packing) {
  static const Q4Coder q4;
  const float peak = peak_of(block);
  if (std::abs(peak) < kLeastPeak) return {};
  return packing == Packing::q4 ? q4.code(block, peak) : code_q8(block, peak);
}

/// Where in a tile an output's bytes of codes lie: they come in groups of four.
Index code_offset(Index output, Index byte) {
  return cpu::kTileScaleBytes + (byte / 4 * kTileOutputs + output) * 4 + byte % 4;
}

/// The input in the low half of a byte of q4. The high half holds the fourth after it.
Index low_input(Index byte) { return byte / 4 * 8 + byte % 4; }

void store_in_tile(const CodedBlock& coded, Packing packing, Index output, std::int8_t* tile) {
  std::memcpy(tile + output * sizeof coded.scale, &coded.scale, sizeof coded.scale);
  if (packing == Packing::q8) {
    for (Index i = 0; i < kTileInputs; ++i) tile[code_offset(output, i)] = coded.codes[i];
    return;
  }
  for (Index byte = 0; byte < kTileInputs / 2; ++byte) {
    const Index i = low_input(byte);
    tile[code_offset(output, byte)] =
        static_cast<std::int8_t>(coded.codes[i] | coded.codes[i + 4] << 4);
  }
}

Block load_block(const std::int8_t* tile, Packing packing, Index output) {
  std::uint16_t bits = 0;
  std::memcpy(&bits, tile + output * sizeof bits, sizeof bits);
  const auto scaled = [scale = cpu::widen_bf16(bits)](std::int8_t level) {
    return scale * static_cast<float>(level);
  };
  Block block;
  if (packing == Packing::q8) {
    for (Index i = 0; i < kTileInputs; ++i) block[i] = scaled(tile[code_offset(output, i)]);
    return block;
  }
  for (Index byte = 0; byte < kTileInputs / 2; ++byte) {
    const auto both = static_cast<std::uint8_t>(tile[code_offset(output, byte)]);
    block[low_input(byte)] = scaled(kQ4Levels[both & 0x0F]);
    block[low_input(byte) + 4] = scaled(kQ4Levels[both >> 4]);
  }
  return block;
}

/// Of the tile that holds a weight, in a matrix of `inputs` columns.
Index tile_offset(Packing packing, Index inputs, Index row, Index input) {
  return (row / kTileOutputs * cpu::tile_count(inputs) + input / kTileInputs) *
         cpu::tile_bytes(packing);
}

}  // namespace

std::string_view name_of(Packing packing) { return packing == Packing::q4 ? kQ4Name : kQ8Name; }

std::optional<Packing> find_packing(std::string_view name) {
  if (name == kQ8Name) return Packing::q8;
  if (name == kQ4Name) return Packing::q4;
  return std::nullopt;
}

Index packed_bytes(Packing packing, Index outputs, Index inputs) {
  return tile_offset(packing, inputs, round_up(outputs, kTileOutputs), 0);
}

float peak_of(const Block& block) {
  float least = 0;
  float most = 0;
  for (const float weight : block) {
    least = std::min(least, weight);
    most = std::max(most, weight);
  }
  return -least > most ? least : most;
}

void store_block(const CodedBlock& coded, Packing packing, Index inputs, Index row, Index input,
                 std::int8_t* matrix) {
  store_in_tile(coded, packing, row % kTileOutputs,
                matrix + tile_offset(packing, inputs, row, input));
}

void quantize(Workers& workers, std::span<const float> values, Index inputs, Packing packing,
              std::int8_t* to) {
  constexpr double kWorkPerWeight = 100;
  const Index rows = std::ssize(values) / inputs;
  const double work = kWorkPerWeight * static_cast<double>(values.size());
  for_each_range(workers, round_up(rows, kTileOutputs), kTileOutputs, work,
                 [&](Index first, Index last) {
                   for (Index row = first; row < last; ++row) {
                     for (Index input = 0; input < inputs; input += kTileInputs) {
                       Block block = {};
                       const Index count = std::min(kTileInputs, inputs - input);
                       if (row < rows)
                         std::copy_n(&values[row * inputs + input], count, block.begin());
                       store_block(code_block(block, packing), packing, inputs, row, input, to);
                     }
                   }
                 });
}

void dequantize_row(const Weights& weights, Index row, float* to) {
  const auto* tiles = static_cast<const std::int8_t*>(weights.data);
  for (Index input = 0; input < weights.inputs; input += kTileInputs) {
    const Block block = load_block(tiles + tile_offset(weights.packing, weights.inputs, row, input),
                                   weights.packing, row % kTileOutputs);
    std::copy_n(block.begin(), std::min(kTileInputs, weights.inputs - input), to + input);
  }
}

}  // namespace retain::detail
