#pragma once

#include "model/mixers/mixer_operator.hpp"

namespace retain::detail {

std::shared_ptr<const MixerOperator> make_retention_mixer(const Spec& spec, Index chunk_offset);

// A state's tensors in a state file, but for its position and θ.
void write_retention(StateWriter& file, const std::string& prefix, const State& state);
void read_retention(const StateReader& file, const std::string& prefix, State& state);

}  // namespace retain::detail
