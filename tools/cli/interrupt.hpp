// Ctrl-C, SIGTERM and a closed terminal, as requests to stop at the next token.
#pragma once

#include "base/files/file.hpp"

namespace retain::cli {

/// From now on they only make a request. If one has been left unanswered for a second, the next
/// Ctrl-C or SIGTERM ends the process. A SIGHUP that is ignored, as under nohup, stays so.
void catch_interrupts();

/// Makes the request that SIGHUP makes.
void hang_up();

bool is_interrupted();
/// Forgets a Ctrl-C. The other requests stay.
void dismiss_ctrl_c();

/// Until there is something to read, or the file ends. False if a request comes first.
bool wait_for_input(const detail::InputFile& file);
/// Until a write to standard output would not wait. False if there is a request and still no room.
bool wait_for_output();

}  // namespace retain::cli
