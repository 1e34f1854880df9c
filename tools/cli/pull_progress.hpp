#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "retain/pull.hpp"
#include "terminal.hpp"

namespace retain::cli {

/// A bar on standard error if that is a terminal, which is erased when this is destroyed.
class PullProgress final : public PullObserver {
 public:
  ~PullProgress() override { erase(); }

  void show(std::string_view activity, std::uint64_t done, std::uint64_t total) override;
  void warn(std::string_view message) override;

 private:
  void erase();

  bool is_shown_ = errors_are_terminal();
  std::size_t painted_columns_ = 0;
  Stopwatch since_painted_;
  // The speed is that of the present activity alone, so bytes that were resumed do not count.
  std::string activity_;
  Stopwatch since_begun_;
  std::uint64_t done_at_first_ = 0;
  std::uint64_t total_ = 0;
};

}  // namespace retain::cli
