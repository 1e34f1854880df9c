#include "backend/cuda/rows/products.hpp"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "backend/cuda/rows/pointwise.hpp"
#include "cuda/rows/products.hpp"

namespace retain::cuda::detail {
namespace {

using retain::detail::divide_up;

constexpr std::array kFormats = {gpu::Format::f32, gpu::Format::f16, gpu::Format::q8,
                                 gpu::Format::q4};
constexpr std::array kLoads = {gpu::Load::one_row, gpu::Load::few_rows, gpu::Load::many_rows};

/// A warp with fewer tiles to sum would spend its time starting and ending.
constexpr Index kLeastSliceTiles = 4;

/// x, or a copy of it, with rows of whole tiles that can be read 16 bytes at a time.
Activations in_whole_tiles(Recording& step, const Activations& x) {
  const Index width = retain::detail::round_up(x.width, gpu::kTileInputs);
  if (width == x.width && reinterpret_cast<std::uintptr_t>(x.data) % 16 == 0) return x;
  char* room = step.scratch(x.count * width * sizeof(float));
  const Activations padded = {reinterpret_cast<float*>(room), x.count, width};
  copy_channels(step, x, 0, padded);
  return padded;
}

gpu::Output output_of(const Parameters& parameters, const Projected& projected) {
  const retain::detail::Linear& linear = *projected.linear;
  return {.matrix = parameters.of(linear.weights),
          .y = projected.y.data,
          .scale = linear.scale,
          .bias = parameters.of(linear.bias)};
}

/// The outputs have one format, and x has whole tiles.
void launch_products(Recording& step, const Activations& x, std::span<const gpu::Output> outputs,
                     bool is_chain = false) {
  const gpu::Format format = outputs.front().matrix.format;
  const gpu::Load load = x.count == 1               ? gpu::Load::one_row
                         : x.count <= gpu::kFewRows ? gpu::Load::few_rows
                                                    : gpu::Load::many_rows;
  const gpu::Patch patch = gpu::patch_of(format, load);
  // The order of every sum follows from these two, and so from the matrix's shape alone.
  const Index tiles = x.width / gpu::kTileInputs;
  const Index slice = std::max(divide_up(tiles, gpu::kMostSlices), kLeastSliceTiles);

  gpu::ProductCall call = {.x = x.data,
                           .rows = static_cast<int>(x.count),
                           .slice_tiles = static_cast<int>(slice),
                           .chain = is_chain ? static_cast<int>(outputs.size()) : 1};
  std::ranges::copy(outputs, call.outputs);
  Index patches = 0;
  for (const gpu::Output& output : outputs.first(is_chain ? 1 : outputs.size())) {
    patches += divide_up(output.matrix.outputs, Index{patch.bands} * gpu::kBandOutputs);
  }
  step.launch(gpu::product_entry(format, load), patches * divide_up(x.count, patch.rows),
              static_cast<int>(divide_up(tiles, slice)) * gpu::kWarp, call);
}

}  // namespace

void look_up(Recording& step, const Parameters& parameters, const Weights& weights,
             std::span<const Token> tokens, const Activations& x) {
  const gpu::LookUpCall call = {parameters.of(weights), step.table(tokens), x.data};
  const Index threads =
      std::min<Index>(retain::detail::round_up(x.width, gpu::kWarp), gpu::kLookUpThreads);
  step.launch(gpu::look_up_entry(), std::ssize(tokens), static_cast<int>(threads), call);
}

void project(Recording& step, const Parameters& parameters, const Activations& x,
             std::span<const Projected> outputs) {
  const Activations whole = in_whole_tiles(step, x);
  std::vector<gpu::Output> alike;
  for (const gpu::Format format : kFormats) {
    for (const Projected& projected : outputs) {
      if (parameters.of(projected.linear->weights).format != format) continue;
      alike.push_back(output_of(parameters, projected));
      if (alike.size() == gpu::kMostOutputs) launch_products(step, whole, std::exchange(alike, {}));
    }
    if (!alike.empty()) launch_products(step, whole, std::exchange(alike, {}));
  }
}

void project_gated(Recording& step, const Parameters& parameters, const Activations& x,
                   Activation f, const Projected& gate, const Projected& up) {
  std::array both = {output_of(parameters, gate), output_of(parameters, up)};
  both[0].f = f;
  both[1].factors = gate.y.data;
  const Activations whole = in_whole_tiles(step, x);
  if (both[0].matrix.format == both[1].matrix.format) {
    launch_products(step, whole, both, true);
  } else {
    for (const gpu::Output& output : both) launch_products(step, whole, {&output, 1});
  }
}

void add_projection(Recording& step, const Parameters& parameters, const Activations& x,
                    const Weights& weights, const Activations& y) {
  const gpu::Output output = {.matrix = parameters.of(weights), .y = y.data, .accumulates = true};
  launch_products(step, in_whole_tiles(step, x), {&output, 1});
}

bool fuse_into_product(Recording& step, const Activations& y, const float* bias, Activation f) {
  const auto join = [&](gpu::ProductCall& call) {
    gpu::Output* output = std::ranges::find(call.outputs, y.data, &gpu::Output::y);
    if (output == std::end(call.outputs) || call.rows != y.count ||
        output->matrix.outputs != y.width || output->f != Activation::identity ||
        output->factors != nullptr || (bias != nullptr && output->bias != nullptr)) {
      return false;
    }
    if (bias != nullptr) output->bias = bias;
    output->f = f;
    return true;
  };
  return std::ranges::any_of(kFormats, [&](gpu::Format format) {
    return std::ranges::any_of(kLoads, [&](gpu::Load load) {
      return step.amend<gpu::ProductCall>(gpu::product_entry(format, load), join);
    });
  });
}

}  // namespace retain::cuda::detail
