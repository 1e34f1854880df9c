#pragma once

namespace retain::detail {

/// The machine's memory, or its container's if that is less. The system would grant more than this,
/// and end the process when it is written, so large requests are held to it beforehand.
double machine_memory_bytes();

}  // namespace retain::detail
