// The launches of a model's retention.
#include <vector>

#include "backend/cuda/launcher.hpp"
#include "backend/cuda/retention/device_state.hpp"
#include "base/memory.hpp"
#include "ops/retention/schedule.hpp"

namespace retain::cuda::detail {
namespace {

using gpu::Kernel;

/// Rows of `heads` times `channels`. A stream starts at the row that Call::first_rows gives.
gpu::Array array_of_rows(const Activations& x, Index channels) {
  constexpr Index kBytes = sizeof(float);
  return {reinterpret_cast<char*>(x.data), x.width * kBytes, channels * kBytes, x.width * kBytes,
          channels > 1 ? kBytes : 0,       DType::f32};
}

/// Completes the call's grid, and returns its blocks.
Index grid_for(Kernel kernel, gpu::Call& call) {
  call.parts = 1;
  call.slices =
      static_cast<int>(retain::detail::divide_up(call.value_dim, gpu::geometry(kernel).columns));
  return Index{call.slot_count} * call.heads * call.slices;
}

void record_chunks(Recording& step, gpu::Call call, const std::vector<gpu::Advance>& advances) {
  call.advances = step.table(advances);
  const Kernel kernel = fma_kernel(call, call.slot_count, step.multiprocessors());
  const Index blocks = grid_for(kernel, call);
  const int threads = threads_for(kernel, call);
  step.launch(gpu::chunkwise_fma_entry(kernel, threads), blocks, threads, call);
}

/// The outputs of the parallel form. Its kernel wants no tokens pending and cannot undo, so it runs
/// on a settled copy of each state.
void record_parallel(Recording& step, gpu::Call call, std::vector<gpu::Advance> advances) {
  call.slot_floats = matrices_floats(call);
  call.matrices = reinterpret_cast<float*>(
      step.scratch(byte_product(call.slot_count, call.slot_floats * Index{sizeof(float)})));
  std::vector<gpu::Clock> clocks(advances.size());
  for (Index i = 0; i < std::ssize(advances); ++i) {
    advances[i].target = call.matrices + i * call.slot_floats;
    advances[i].earlier_at = gpu::kAll;
    clocks[i].position = advances[i].position;
  }
  call.most_fma_tokens = 0;
  record_chunks(step, call, advances);
  call.clocks = const_cast<gpu::Clock*>(step.table(clocks));
  const Index blocks = grid_for(Kernel::gated_parallel, call);
  step.launch(gpu::gated_entry(Kernel::gated_parallel), blocks,
              threads_for(Kernel::gated_parallel, call), call);
}

}  // namespace

void record(Recording& step, const ResidentRetention& op,
            std::span<const Share<DeviceState>> shares, const MixerRows& rows, Form form) {
  retain::detail::validate_form(form);
  std::vector<gpu::Advance> advances;
  std::vector<int> first_rows;
  std::vector<int> lengths;
  for (const auto& [state, first, count] : shares) {
    advances.push_back(state->plan(count, form));
    first_rows.push_back(static_cast<int>(first));
    lengths.push_back(static_cast<int>(count));
  }
  const Shape& shape = op.spec.shape;
  gpu::Call call = op.call;
  call.q = array_of_rows(rows.q, shape.key_dim);
  call.k = array_of_rows(rows.k, shape.key_dim);
  call.v = array_of_rows(rows.v, shape.value_dim);
  call.out = array_of_rows(rows.out, shape.value_dim);
  if (call.gate_dim > 0) call.g = array_of_rows(rows.g, call.gate_dim);
  if (op.spec.delta_rule) call.beta = array_of_rows(rows.beta, 1);
  call.tokens = static_cast<int>(rows.q.count);
  call.lengths = step.table(lengths);
  call.first_rows = step.table(first_rows);
  call.slot_count = static_cast<int>(shares.size());
  call.chunk_tokens = chunk_tokens(form);
  if (form == Form::parallel) {
    record_parallel(step, call, advances);
    call.out.data = nullptr;
  }
  record_chunks(step, call, advances);
}

Buffer fold_aside(const ResidentRetention& op, gpu::Advance advance, int chunk) {
  Buffer matrices = Buffer::uninitialized(matrices_floats(op.call) * sizeof(float));
  advance.target = matrices.as<float>();
  advance.earlier_at = gpu::kAll;
  const Buffer table = Buffer::of(std::span(&advance, 1));
  const Buffer first_row(sizeof(int));
  gpu::Call call = op.call;
  call.advances = table.as<gpu::Advance>();
  call.first_rows = first_row.as<int>();
  call.slot_count = 1;
  call.chunk_tokens = chunk;
  constexpr Kernel kKernel = Kernel::chunkwise_fma_narrow;
  const auto blocks = static_cast<unsigned>(grid_for(kKernel, call));
  const int threads = threads_for(kKernel, call);
  load(gpu::chunkwise_fma_entry(kKernel, threads));
  launch(thread_stream(), entry_of(kKernel, threads), blocks, threads, &call);
  synchronize(thread_stream());
  return matrices;
}

}  // namespace retain::cuda::detail
