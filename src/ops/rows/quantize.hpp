// Weights to and from the packings of cpu/quant.hpp. The bytes are the same on every machine.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "ops/rows/product.hpp"

namespace retain::detail {

using Packing = cpu::Packing;

/// A larger weight could be rounded up to infinity.
constexpr float kLargestPackedWeight = 0x1p126F;

/// As files spell it. Not for Packing::dense.
std::string_view name_of(Packing packing);
std::optional<Packing> find_packing(std::string_view name);

Index packed_bytes(Packing packing, Index outputs, Index inputs);

/// Packs `values`, rows of `inputs` each, into packed_bytes at `to`. A matrix may
/// be packed in pieces of whole tiles. No value may be NaN, or larger than the limit above.
void quantize(Workers& workers, std::span<const float> values, Index inputs, Packing packing,
              std::int8_t* to);

/// One row of a packed matrix. Float32 holds it exactly.
void dequantize_row(const Weights& weights, Index row, float* to);

}  // namespace retain::detail
