// Ctrl-C and SIGTERM, as requests to stop at the next token.
#pragma once

#include "io/file.hpp"

namespace retain::cli {

/// From now on they only make a request. If one has been left unanswered for a second, as when the
/// output is blocked, the next ends the process.
void catch_interrupts();

bool is_interrupted();
/// Forgets a Ctrl-C. SIGTERM stays.
void dismiss_ctrl_c();

/// Until there is something to read, or the file ends. False if a request comes first.
bool wait_for_input(const detail::InputFile& file);

}  // namespace retain::cli
