#include "sight_note.hpp"

#include <utility>

#include "terminal.hpp"

namespace retain::cli {

void SightNote::follow(const Stream& stream) {
  const std::optional<Index> trained = stream.model().info().trained_length;
  if (is_given_ || !trained || std::cmp_less_equal(stream.position(), *trained)) return;
  is_given_ = true;
  const std::optional<Sight> sight = stream.sight();
  if (!sight || sight->keep + sight->window != *trained) return;  // The user has chosen a mask.
  if (errors_are_terminal()) print_cue("\n");
  print_error(concat("past the trained length of ", format_count(*trained),
                     " tokens, the model sees the first ", format_count(sight->keep),
                     " and the last ", format_count(sight->window)));
}

}  // namespace retain::cli
