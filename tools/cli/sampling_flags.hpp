#pragma once

#include <optional>

#include "command.hpp"
#include "retain/state_file.hpp"

namespace retain::cli {

/// Those that are not given are as in a saved sampler, if there is one, or else at their defaults.
struct SamplingFlags {
  std::optional<double> repetition_penalty, temperature, top_p, min_p;
  std::optional<Index> repetition_window, top_k;
  std::optional<std::uint64_t> seed;

  void add_to(Command& command);
  Sampler make_sampler(const StreamExtras& saved) const;
};

}  // namespace retain::cli
