#include <algorithm>

#include "backend/cuda/launcher.hpp"
#include "base/memory.hpp"
#include "ops/retention/schedule.hpp"

namespace retain::cuda {

using detail::Launcher;
using detail::live;
using gpu::Kernel;
using retain::detail::divide_up;
using retain::detail::has_gates;

namespace {

void run_chunkwise(Launcher& launcher, Kernel kernel) {
  gpu::Call& call = launcher.call;
  const int wanted = launcher.segments_for(kernel, call.tokens, call.matrix_floats);
  if (wanted == 1) return launcher.launch(kernel);
  call.segment_tokens =
      static_cast<int>(retain::detail::round_up(divide_up(call.tokens, wanted), gpu::kChunk));
  call.segments = static_cast<int>(divide_up(call.tokens, call.segment_tokens));

  Launcher sums = launcher;
  sums.call.pass = gpu::Pass::partial;
  sums.call.out.data = nullptr;
  sums.launch(kernel, call.segments - 1);
  sums.launch(Kernel::carry, static_cast<int>(divide_up(Index{2} * call.pairs, gpu::kCarryRows)));
  call.pass = gpu::Pass::segments;
  launcher.launch(kernel, call.segments);
}

void run_parallel(Launcher& launcher) {
  const Kernel folding = launcher.chunkwise_kernel();
  launcher.launch(launcher.tiled_kernel());
  launcher.call.out.data = nullptr;
  run_chunkwise(launcher, folding);
}

Kernel gated_kernel(Form form) {
  if (form == Form::parallel) return Kernel::gated_parallel;
  return form == Form::recurrent ? Kernel::gated_recurrent : Kernel::gated_chunkwise;
}

void advance(Context& context, const detail::ResidentOperator& resident, const detail::Slots& slots,
             const Batch& batch, Form form, unsigned* also_refused = nullptr) {
  retain::detail::validate_form(form);
  Launcher launcher("retention", context, resident, slots, batch);
  launcher.add_gates(resident.spec, batch);
  if (!launcher.has_work()) return;
  launcher.call.matrices = reinterpret_cast<float*>(slots.content(0));
  launcher.call.also_refused = also_refused;
  // A chunk of one token is the recurrence.
  if (form == Form::chunkwise && launcher.call.tokens == 1) form = Form::recurrent;
  if (has_gates(resident.spec)) launcher.launch(Kernel::screen_gates);
  if (detail::is_gated(resident.spec)) {
    launcher.launch(gated_kernel(form));
  } else if (form == Form::parallel) {
    run_parallel(launcher);
  } else if (form == Form::recurrent) {
    launcher.launch(Kernel::recurrent);
  } else {
    run_chunkwise(launcher, launcher.chunkwise_kernel());
  }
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
