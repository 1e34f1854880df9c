#include "backend/cuda/rows/pointwise.hpp"

#include <algorithm>

#include "cuda/rows/pointwise.hpp"

namespace retain::cuda::detail {
namespace {

using retain::detail::divide_up;
using retain::detail::NormKind;

/// Whole warps, for `items` if one block can have that many.
int threads_for(Index items, int most) {
  return static_cast<int>(std::min<Index>(retain::detail::round_up(items, gpu::kWarp), most));
}

/// y = x
gpu::MapCall copying(const Activations& x, const Activations& y) {
  return {.x = x.data,
          .x_stride = x.width,
          .x_width = x.width,
          .y = y.data,
          .width = y.width,
          .elements = y.count * y.width};
}

void launch_map(Recording& step, const gpu::MapCall& call) {
  step.launch(gpu::map_entry(), divide_up(call.elements, gpu::kMapThreads),
              threads_for(call.elements, gpu::kMapThreads), call);
}

void launch_gates(Recording& step, gpu::GateCall call, const Activations& x, Index value_dim,
                  const Activations& v) {
  call.x = x.data;
  call.v = v.data;
  call.heads = static_cast<int>(x.width);
  call.group = static_cast<int>(x.width * value_dim / v.width);
  call.value_dim = static_cast<int>(value_dim);
  step.launch(gpu::gate_entry(), v.count * (v.width / value_dim), gpu::kWarp, call);
}

}  // namespace

void normalize(Recording& step, const Parameters& parameters, const Activations& x,
               const retain::detail::Norm& norm, const Activations& y) {
  if (norm.kind == NormKind::none) {
    if (y.data != x.data) launch_map(step, copying(x, y));
    return;
  }
  const Activations parts = x.per_head(norm.parts);
  const auto repeated = [&](const std::vector<float>& vector) {
    return gpu::Repeated{parameters.of(vector),
                         std::max<Index>(std::ssize(vector) / parts.width, 1)};
  };
  const gpu::NormCall call = {
      .x = x.data,
      .y = y.data,
      .rows = parts.count,
      .width = static_cast<int>(parts.width),
      .centers = norm.kind == NormKind::layer,
      .divisor = static_cast<float>(norm.kind == NormKind::l2 ? 1 : parts.width),
      .epsilon = norm.epsilon,
      .weight = repeated(norm.weight),
      .bias = repeated(norm.bias)};
  step.launch(gpu::norm_entry(), parts.count,
              threads_for(divide_up(parts.width, gpu::kNormBatch), gpu::kNormThreads), call);
}

void activate(Recording& step, Activation f, const Activations& x) {
  if (f == Activation::identity || fuse_into_product(step, x, nullptr, f)) return;
  gpu::MapCall call = copying(x, x);
  call.f = f;
  launch_map(step, call);
}

void apply_gate(Recording& step, Activation f, const Activations& gate, const Activations& x) {
  const auto join = [&](gpu::NormCall& norm) {
    if (norm.y != x.data || norm.rows * norm.width != x.count * x.width || norm.gate != nullptr) {
      return false;
    }
    norm.gate = gate.data;
    norm.f = f;
    return true;
  };
  if (step.amend<gpu::NormCall>(gpu::norm_entry(), join)) return;
  gpu::MapCall call = copying(gate, x);
  call.f = f;
  call.multiplies = true;
  launch_map(step, call);
}

void scale(Recording& step, float factor, const Activations& x) {
  if (factor == 1) return;
  gpu::MapCall call = copying(x, x);
  call.scale = factor;
  launch_map(step, call);
}

void add_bias(Recording& step, const Parameters& parameters, std::span<const float> bias,
              const Activations& x) {
  gpu::MapCall call = copying(x, x);
  call.bias = parameters.of(bias);
  if (bias.empty() || fuse_into_product(step, x, call.bias, Activation::identity)) return;
  launch_map(step, call);
}

void add_weighted(Recording& step, const Parameters& parameters, std::span<const float> weights,
                  const Activations& x, const Activations& y) {
  if (weights.empty()) return;
  gpu::MapCall call = copying(x, y);
  call.weights = parameters.of(weights);
  launch_map(step, call);
}

void copy_channels(Recording& step, const Activations& x, Index first, const Activations& y) {
  gpu::MapCall call = copying(x, y);
  call.x += first;
  call.x_width -= first;
  launch_map(step, call);
}

void choose_decays(Recording& step, const Parameters& parameters,
                   const retain::detail::StepRule& rule, const Activations& x, Index value_dim,
                   const Activations& v, const Activations& stepped) {
  launch_gates(step,
               {.rates = parameters.of(rule.rates),
                .least_step = rule.least_step,
                .most_step = rule.most_step,
                .unstepped = stepped.data != v.data ? v.data : nullptr},
               x, value_dim, stepped);
}

void choose_betas(Recording& step, const Activations& x, Index value_dim, const Activations& v) {
  launch_gates(step, {}, x, value_dim, v);
}

void divide_by_decay_sums(Recording& step, const Parameters& parameters,
                          std::span<const double> log_gammas,
                          std::span<const std::uint64_t> positions, const Activations& x) {
  const Activations heads = x.per_head(std::ssize(log_gammas));
  const gpu::DecaySumCall call = {.x = x.data,
                                  .log_gammas = parameters.of(log_gammas),
                                  .positions = step.table(positions),
                                  .heads = static_cast<int>(log_gammas.size()),
                                  .width = static_cast<int>(heads.width)};
  step.launch(gpu::decay_sum_entry(), heads.count, threads_for(heads.width, gpu::kMapThreads),
              call);
}

}  // namespace retain::cuda::detail
