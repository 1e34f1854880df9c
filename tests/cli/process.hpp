#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files/file.hpp"

namespace retain::test {

/// Throws if it takes far too long.
void wait_until(const std::function<bool()>& condition);

/// The retain command while it runs. What it prints comes back as one text, errors included. Every
/// wait throws if it takes far too long.
class Process {
 public:
  enum class Link { pipes, terminal };

  Process(const std::vector<std::string>& arguments, Link link);
  ~Process();

  void type(std::string_view text) const;
  void signal(int number) const;
  void close_input() { input_.reset(-1); }
  void close_output() { output_.reset(-1); }

  /// Makes the pipe that it prints into as small as can be. Call it first.
  void narrow_output() const;
  /// Until it has read all that was typed into its pipe, and waits for more or for room to print.
  void wait_until_idle() const;

  /// What it prints up to and with the next `part`.
  std::string read_until(std::string_view part);
  /// All the rest.
  std::string read_to_end();
  /// Its exit status, or minus the signal that ended it.
  int wait();

 private:
  bool read_more();

  detail::Descriptor input_;
  detail::Descriptor output_;
  pid_t id_ = 0;
  std::string unread_;
};

}  // namespace retain::test
