#include "ops/retention/state.hpp"

#include <vector>

#include "backend/cuda/content.hpp"
#include "backend/cuda/slots.hpp"

namespace retain::cuda {

using detail::live;
using detail::Slots;

namespace {

float* log_of(const Slots& slots, Index slot) {
  return reinterpret_cast<float*>(slots.content(slot)) +
         detail::matrices_floats(slots.resident->call);
}

void require_same_spec(const Slots& slots, const retain::State& state) {
  detail::require(retain::detail::spec_of(state) == slots.resident->spec,
                  "cuda: the CPU's state belongs to an operator with another spec");
}

}  // namespace

State::State(Context& context, const Retention& op, const StateOptions& options) {
  const Index bytes = detail::state_bytes(live(op.resident_, "operator"));
  data_ = std::make_unique<Slots>(context, op.resident_, options.slots, bytes, options.position);
}

State::State(State&&) noexcept = default;
State& State::operator=(State&&) noexcept = default;
State::~State() = default;

Index State::slots() const { return live(data_, "state").count; }

std::size_t State::bytes() const { return live(data_, "state").bytes(); }

std::uint64_t State::position(Context& context, Index slot) const {
  const gpu::Clock clock = live(data_, "state").read_clock(context, slot);
  if (clock.refused == 0) return clock.position;
  const std::string cause =
      detail::take_refusal(data_->stream_for(context, slot), &data_->clock(slot)->refused);
  retain::detail::fail("retention: slot ", slot, " was given ", cause,
                       ", and has taken no token from position ", clock.position, " on");
}

void State::reset(Context& context, Index slot, std::uint64_t position) {
  StreamHandle stream = live(data_, "state").stream_for(context, slot);
  detail::clear(stream, data_->content(slot), data_->slot_bytes);
  data_->restart_clock(context, slot, position);
}

void State::upload(Context& context, const retain::State& from, Index slot) {
  StreamHandle stream = live(data_, "state").stream_for(context, slot);
  require_same_spec(*data_, from);
  const detail::StateContent content = retain::detail::export_state(from);
  const detail::StateImage image(data_->resident->call, content);
  const auto put = [&](void* to, const std::vector<float>& floats) {
    if (!floats.empty()) detail::upload(stream, to, floats.data(), floats.size() * sizeof(float));
  };
  put(data_->content(slot), image.matrices);
  put(log_of(*data_, slot), image.rows);
  gpu::Clock clock = {};
  clock.position = from.position();
  clock.pending = clock.next_row = static_cast<int>(content.pending);
  detail::upload(stream, data_->clock(slot), &clock, sizeof clock);
}

void State::download(Context& context, retain::State& to, Index slot) const {
  StreamHandle stream = live(data_, "state").stream_for(context, slot);
  require_same_spec(*data_, to);
  const std::uint64_t now = position(context, slot);
  const gpu::Clock clock = data_->read_clock(context, slot);
  const gpu::Call& call = data_->resident->call;
  detail::StateImage image(call, clock.pending);
  detail::download(stream, image.matrices.data(), data_->content(slot),
                   image.matrices.size() * sizeof(float));
  detail::for_each_run(call, gpu::kPendingRows, clock.next_row, clock.pending,
                       [&](Index place, Index done, Index count) {
                         detail::download(stream, &image.rows[done], log_of(*data_, slot) + place,
                                          count * sizeof(float));
                       });
  retain::detail::import_state(to, image.content(call, now));
}

}  // namespace retain::cuda
