// What a model of frames refuses, before any stream has changed.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "model/model_data.hpp"
#include "retain/stream.hpp"

namespace retain::detail {

/// A message that ends with a zero, and needs no heap.
using FrameFault = std::array<char, 160>;

/// The first number of `frames` that would stay in the state for ever as NaN, or could overflow
/// into one. Throws Error unless they are [count, input_dim].
std::optional<FrameFault> find_fault(const ModelData& model, std::span<const float> frames);

/// Throws Error if an output could be written over a frame that has yet to be read.
void require_apart(const ModelData& model, std::span<const StreamItem> batch,
                   const StreamOutputs& outputs);

}  // namespace retain::detail
