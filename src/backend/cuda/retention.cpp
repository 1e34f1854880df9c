#include <algorithm>

#include "backend/cuda/launcher.hpp"
#include "base/memory.hpp"
#include "ops/retention/schedule.hpp"
#include "ops/spec.hpp"

namespace retain::cuda {

using detail::Launcher;
using detail::live;
using gpu::Kernel;
using retain::detail::divide_up;
using retain::detail::has_gates;

namespace {

void run_segments(Launcher launcher, Kernel kernel) {
  gpu::Call& call = launcher.call;
  if (call.segments == 1) return launcher.launch(kernel);
  Launcher sums = launcher;
  sums.call.pass = gpu::Pass::partial;
  sums.call.out.data = nullptr;
  sums.launch(kernel, call.segments - 1);
  sums.launch(Kernel::carry, static_cast<int>(divide_up(Index{2} * call.pairs, gpu::kCarryRows)));
  call.pass = gpu::Pass::segments;
  launcher.launch(kernel, call.segments);
}

/// Advances the streams that bring up to `most_tokens`, and settles the others.
void run_fma(Launcher& launcher, int most_tokens = gpu::kAll) {
  launcher.call.most_fma_tokens = most_tokens;
  launcher.launch(launcher.chunkwise_fma_kernel());
}

/// Each stream's own length chooses its kernel. One token only reads the state.
void run_chunkwise(Launcher& launcher, const detail::ResidentOperator& resident) {
  const std::optional<Kernel> kernel = launcher.chunkwise_mma_kernel();
  if (!kernel || launcher.call.tokens == 1 ||
      !resident.suits_tensor_cores_in[static_cast<int>(launcher.call.q.dtype)]) {
    return run_fma(launcher);
  }
  run_fma(launcher, 1);
  if (retain::detail::is_gated(resident.spec)) return launcher.launch(Kernel::gated_mma);
  launcher.cut_into_segments(*kernel, run_segments);
}

void run_parallel(Launcher& launcher, bool is_gated) {
  run_fma(launcher, 0);
  if (is_gated) return launcher.launch(Kernel::gated_parallel);
  const std::optional<Kernel> folding = launcher.chunkwise_mma_kernel();
  launcher.launch(launcher.tiled_kernel());
  launcher.call.out.data = nullptr;
  if (!folding) return run_fma(launcher);
  launcher.cut_into_segments(*folding, run_segments);
}

void advance(Context& context, const detail::ResidentOperator& resident, const detail::Slots& slots,
             const Batch& batch, Form form, unsigned* also_refused = nullptr) {
  retain::detail::validate_form(form);
  Launcher launcher("retention", context, resident, slots, batch);
  launcher.add_gates(resident.spec, batch);
  if (!launcher.has_work()) return;
  launcher.call.matrices = reinterpret_cast<float*>(slots.content(0));
  launcher.call.also_refused = also_refused;
  launcher.call.chunk_tokens = detail::chunk_tokens(form);
  if (has_gates(resident.spec)) launcher.launch(Kernel::screen_gates);
  if (form == Form::parallel)
    return run_parallel(launcher, retain::detail::is_gated(resident.spec));
  if (form == Form::recurrent) return run_fma(launcher);
  run_chunkwise(launcher, resident);
}

}  // namespace

Retention::Retention(Context& context, const retain::Retention& op)
    : resident_(std::make_shared<const detail::ResidentOperator>(detail::ContextData::of(context),
                                                                 op.spec())) {}

const Spec& Retention::spec() const { return live(resident_, "operator").spec; }

void Retention::run(Context& context, State& state, const Batch& batch, Form form) const {
  advance(context, live(resident_, "operator"), live(state.data_, "state"), batch, form);
}

void Retention::run(Context& context, const Batch& batch, Form form) const {
  const detail::ResidentOperator& resident = live(resident_, "operator");
  const detail::Slots slots(context, resident_, std::max<Index>(batch.streams, 1),
                            detail::state_bytes(resident), std::nullopt);
  detail::ContextData& data = detail::ContextData::of(context);
  data.may_refuse |= has_gates(resident.spec);
  advance(context, resident, slots, batch, form, reinterpret_cast<unsigned*>(data.refused.get()));
}

}  // namespace retain::cuda
