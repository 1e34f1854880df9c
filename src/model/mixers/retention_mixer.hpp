#pragma once

#include "model/mixers/mixer_operator.hpp"
#include "ops/retention/packed_state.hpp"

namespace retain::detail {

std::shared_ptr<const MixerOperator> make_retention_mixer(const Spec& spec, Index chunk_offset);

// A state's tensors in a state file, but for its position and θ.
void write_retention(StateWriter& file, const std::string& prefix, const State& state);
void read_retention(const StateReader& file, const std::string& prefix, State& state);
// The same for any backend. `content` is called when the file is written.
void write_retention(StateWriter& file, const std::string& prefix, const Spec& spec, Index pending,
                     std::function<StateContent()> content);
StateContent read_retention(const StateReader& file, const std::string& prefix, const Spec& spec);

}  // namespace retain::detail
