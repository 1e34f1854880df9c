// Which tensors make up a saved stream.
#pragma once

#include "formats/state/envelope.hpp"
#include "runtime/stream_data.hpp"

namespace retain::detail {

/// `stream` must outlive the result.
StateWriter write_stream(StreamData& stream);
/// What `stream` is to become.
StreamData read_stream(const StateReader& file, const StreamData& stream);

}  // namespace retain::detail
