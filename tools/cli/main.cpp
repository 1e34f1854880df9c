#include <csignal>
#include <cstdio>
#include <exception>
#include <new>

#include "command.hpp"
#include "terminal.hpp"

int main(int argc, char** argv) {
  using namespace retain::cli;
  // So that a closed pipe, or a limit on the size of files, is an error that names its cause.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  try {
    return static_cast<int>(Command::run_program(argc, argv, [](Command program) {
      for (const auto add : {add_generate, add_chat, add_score, add_tokenize, add_pull, add_convert,
                             add_apply, add_check, add_resolution, add_inspect, add_bench}) {
        add(program);
      }
    }));
  } catch (const std::bad_alloc&) {
    std::fputs("retain: out of memory\n", stderr);  // print_error would allocate.
  } catch (const std::exception& error) {
    print_error(error.what());
  }
  return static_cast<int>(ExitStatus::bad_input);
}
