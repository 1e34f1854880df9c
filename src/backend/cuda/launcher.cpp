#include "backend/cuda/launcher.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <utility>

#include "base/memory.hpp"
#include "ops/retention/gates.hpp"
#include "ops/views.hpp"

namespace retain::cuda::detail {
namespace {

using gpu::Kernel;
using retain::detail::divide_up;
using retain::detail::size_of;

constexpr Index kMostBlocks = std::numeric_limits<int>::max();

template <class Void>
gpu::Array array_of(const BasicView<Void>& view, Index streams, Index stream_stride) {
  // The stride of an axis of one is never used, and must not count against alignment.
  const auto bytes = [&](Index extent, Index stride) {
    return extent > 1 ? stride * size_of(view.dtype) : 0;
  };
  return {const_cast<char*>(static_cast<const char*>(view.data)),
          bytes(streams, stream_stride),
          bytes(view.extents.heads, view.strides.head),
          bytes(view.extents.tokens, view.strides.token),
          bytes(view.extents.channels, view.strides.channel),
          view.dtype};
}

/// Whether the streams' axis fits among the other three, which are known to keep apart.
bool keeps_streams_apart(const Batch& batch) {
  struct Axis {
    Index stride, extent;
  };
  const auto& [heads, tokens, channels] = batch.out.extents;
  const auto& [head, token, channel] = batch.out.strides;
  std::array<Axis, 4> axes = {
      {{batch.strides.out, batch.streams}, {head, heads}, {token, tokens}, {channel, channels}}};
  std::ranges::sort(axes, {}, [](const Axis& axis) { return std::abs(axis.stride); });
  Index reach = 0;
  return std::ranges::all_of(axes, [&](const Axis& axis) {
    const Index finer = std::exchange(reach, reach + std::abs(axis.stride) * (axis.extent - 1));
    return axis.extent == 1 || std::abs(axis.stride) > finer;
  });
}

/// Whether each row is dense, and starts at a multiple of `bytes`.
bool has_aligned_rows(const gpu::Array& array, Index bytes) {
  const auto first = static_cast<Index>(reinterpret_cast<std::uintptr_t>(array.data));
  return array.channel == size_of(array.dtype) &&
         (first | array.stream | array.head | array.token) % bytes == 0;
}

}  // namespace

Kernel fma_kernel(const gpu::Call& call, Index streams, int multiprocessors) {
  constexpr gpu::Geometry kWide = gpu::geometry(Kernel::chunkwise_fma_wide);
  const bool suits_wide = call.value_dim > gpu::kPanel && 2 * call.pairs <= kWide.threads;
  const Index blocks = streams * call.heads * divide_up(call.value_dim, kWide.columns);
  return suits_wide && blocks >= multiprocessors ? Kernel::chunkwise_fma_wide
                                                 : Kernel::chunkwise_fma_narrow;
}

int threads_for(Kernel kernel, const gpu::Call& call) {
  const int most = gpu::geometry(kernel).threads;
  if (kernel > Kernel::chunkwise_fma_wide) return most;
  return static_cast<int>(
      std::min<Index>(most, divide_up(call.pairs, gpu::kPairsPerWarp) * gpu::kWarp));
}

Launcher::Launcher(const char* operation, Context& context, const ResidentOperator& resident,
                   const Slots& slots, const Batch& batch)
    : call(resident.call),
      operation_(operation),
      context_(ContextData::of(context)),
      streams_(batch.streams) {
  require(&resident == slots.resident.get() || (resident.spec == slots.resident->spec &&
                                                resident.options == slots.resident->options),
          operation, ": the slots belong to an operator with another spec");
  require(resident.device == context_.device.index && resident.device == slots.resident->device,
          operation, ": the operator, the slots and the context are not on one device");
  require(streams_ >= 0 && streams_ <= (batch.slots != nullptr ? kMostBlocks : slots.count),
          operation, ": the batch has ", streams_, " streams, for ", slots.count, " slots");
  retain::detail::validate_views(operation, resident.spec.shape, batch.q, batch.k, batch.v,
                                 batch.out);
  const Index tokens = batch.q.extents.tokens;
  require(tokens <= kMostTokens, operation, ": ", tokens, " tokens are more than the ", kMostTokens,
          " that one call takes");
  call.tokens = static_cast<int>(tokens);
  if (!has_work()) return;
  require(keeps_streams_apart(batch), operation, ": strides.out is ", batch.strides.out,
          ", which makes the outputs of two streams overlap");

  call.q = array_of(batch.q, streams_, batch.strides.q);
  call.k = array_of(batch.k, streams_, batch.strides.k);
  call.v = array_of(batch.v, streams_, batch.strides.v);
  call.out = array_of(batch.out, streams_, batch.strides.out);
  call.lengths = batch.lengths;
  call.slots = batch.slots;
  call.slot_count = static_cast<int>(slots.count);
  call.clocks = slots.clock(0);
  call.partials = reinterpret_cast<float*>(context_.scratch.get());
  call.segments = 1;
}

void Launcher::add_gates(const Spec& spec, const Batch& batch) {
  const auto& [g, beta] = batch.gates;
  retain::detail::validate_gate_views(spec, batch.gates, call.tokens);
  if (!has_work()) return;
  require(batch.out.data != g.data && batch.out.data != beta.data, operation_,
          ": out overlaps an input");
  if (spec.gate != Gate::none) call.g = array_of(g, streams_, batch.strides.g);
  if (spec.delta_rule) call.beta = array_of(beta, streams_, batch.strides.beta);
}

bool Launcher::has_tidy_rows() const {
  const auto suits = [&](const gpu::Array& array) {
    return array.dtype == call.q.dtype && has_aligned_rows(array, 16);
  };
  return suits(call.q) && suits(call.k) && suits(call.v) &&
         (call.weighting == gpu::Weighting::retention || suits(call.cached_keys)) &&
         has_aligned_rows(call.out, 2 * size_of(call.out.dtype)) && call.pairs <= 128 &&
         call.pairs % 4 == 0 && call.split_pairs % 4 == 0 && call.value_dim % 8 == 0;
}

Kernel Launcher::by_key_dim(Kernel narrowest) const {
  const int wider = call.pairs > 64 ? 2 : call.pairs > 32 ? 1 : 0;
  return static_cast<Kernel>(static_cast<int>(narrowest) + wider);
}

Kernel Launcher::chunkwise_fma_kernel() const {
  return fma_kernel(call, streams_, context_.device.multiprocessors);
}

std::optional<Kernel> Launcher::chunkwise_mma_kernel() const {
  if (!has_tidy_rows() || call.q.dtype == DType::f32) return std::nullopt;
  return by_key_dim(Kernel::chunkwise_mma_64);
}

Kernel Launcher::tiled_kernel() const {
  const bool suits_tensor_cores = has_tidy_rows() && call.q.dtype != DType::f32;
  return suits_tensor_cores ? by_key_dim(Kernel::tiled_mma_64) : Kernel::tiled;
}

Index Launcher::blocks_per_part(Kernel kernel) const {
  const Index slices = divide_up(call.value_dim, gpu::geometry(kernel).columns);
  return std::min(streams_ * call.heads, kMostBlocks + 1) * slices;
}

void Launcher::cut_into_segments(Kernel kernel, void (*launch)(Launcher, Kernel)) {
  // Enough for a lone stream to fill the device, and then the scratch has room for its partials.
  const Index blocks = call.heads * divide_up(call.value_dim, gpu::geometry(kernel).columns);
  call.most_segments =
      static_cast<int>(std::max<Index>(context_.device.multiprocessors / blocks, 1));
  call.segments = std::min(call.most_segments, (call.tokens - 1) / gpu::kLeastSegment + 1);
  if (call.segments == 1) return launch(*this, kernel);
  const Index fitting = context_.scratch_floats / (call.matrix_floats * call.heads * call.segments);
  for (Index first = 0; first < streams_; first += fitting) {
    Launcher group = *this;
    group.call.first_stream = static_cast<int>(first);
    group.streams_ = std::min(fitting, streams_ - first);
    launch(group, kernel);
  }
}

void Launcher::launch(Kernel kernel, int parts) {
  const gpu::Geometry geometry = gpu::geometry(kernel);
  call.parts = parts > 0 ? parts : static_cast<int>(divide_up(call.tokens, geometry.tokens));
  call.slices = static_cast<int>(divide_up(call.value_dim, geometry.columns));
  require(blocks_per_part(kernel) <= kMostBlocks / call.parts, operation_,
          ": the batch needs more blocks than a grid has");
  const int threads = threads_for(kernel, call);
  detail::launch(context_.stream, entry_of(kernel, threads), blocks_per_part(kernel) * call.parts,
                 threads, &call);
}

}  // namespace retain::cuda::detail
