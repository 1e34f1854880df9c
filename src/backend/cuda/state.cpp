#include "ops/retention/state.hpp"

#include <vector>

#include "backend/cuda/slots.hpp"
#include "ops/spec.hpp"

namespace retain::cuda {

using detail::live;
using detail::Slots;

namespace {

/// Calls visit(dense, stored) with the two places of each entry of a slot: in the caller's
/// [H, Dk, Dv], and on the device.
template <class Visit>
void for_each_entry(const gpu::Call& call, const Visit& visit) {
  const Index key_dim = Index{2} * call.pairs;
  for (Index head = 0; head < call.heads; ++head) {
    for (Index row = 0; row < key_dim; ++row) {
      const Index channel = retain::detail::channel_of(call.split_pairs, row / 2, row % 2);
      for (Index column = 0; column < call.value_dim; ++column) {
        visit((head * key_dim + channel) * call.value_dim + column,
              head * call.matrix_floats + (column / gpu::kPanel * key_dim + row) * gpu::kPanel +
                  column % gpu::kPanel);
      }
    }
  }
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
  const std::vector<float> matrix = from.matrix();
  std::vector<float> panels(data_->slot_bytes / sizeof(float));
  for_each_entry(data_->resident->call,
                 [&](Index dense, Index stored) { panels[stored] = matrix[dense]; });
  detail::upload(stream, data_->content(slot), panels.data(), data_->slot_bytes);
  data_->restart_clock(context, slot, from.position());
}

void State::download(Context& context, retain::State& to, Index slot) const {
  StreamHandle stream = live(data_, "state").stream_for(context, slot);
  require_same_spec(*data_, to);
  std::vector<float> panels(data_->slot_bytes / sizeof(float));
  detail::download(stream, panels.data(), data_->content(slot), data_->slot_bytes);
  const Shape& shape = data_->resident->spec.shape;
  std::vector<float> matrix(shape.heads * shape.key_dim * shape.value_dim);
  for_each_entry(data_->resident->call,
                 [&](Index dense, Index stored) { matrix[dense] = panels[stored]; });
  to.assign(matrix, position(context, slot));
}

}  // namespace retain::cuda
