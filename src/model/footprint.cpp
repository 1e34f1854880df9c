#include "model/footprint.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/files/machine_memory.hpp"
#include "ops/prepared_spec.hpp"
#include "ops/retention/packed_state.hpp"

namespace retain::detail {
namespace {

/// A RetNet of 65 billion weights takes 1.2 GiB.
constexpr double kMostStateBytes = 8 * 0x1p30;

double bytes_for(const MixerOptions& mixer) {
  return PreparedSpec::bytes_for(mixer.heads) +
         (mixer.softmax ? 0 : PackedState::bytes_for(mixer.heads));
}

}  // namespace

void require_modest_footprint(const Architecture& model, const std::string& file) {
  double bytes = 0;
  for (Index layer = 0; layer < model.info.layers; ++layer) {
    bytes += bytes_for(model.mixer(layer));
    for (const MixerOptions& side : model.side_mixers) bytes += bytes_for(side);
  }
  const double most = std::min(kMostStateBytes, machine_memory_bytes() / 2);
  require(bytes <= most, file, ": the tables and one stream's state would take ",
          format_number(bytes / 0x1p30, 'f', 1), " GiB, but the limit is ",
          format_number(most / 0x1p30, 'f', 1));
}

}  // namespace retain::detail
