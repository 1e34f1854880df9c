// What `generate` and `chat` share.
#pragma once

#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "options.hpp"
#include "retain/session.hpp"
#include "sight_note.hpp"
#include "text_cleaner.hpp"
#include "text_output.hpp"

namespace retain::cli {

struct WritingFlags {
  std::optional<Index> count;
  Sampling sampling;
  std::vector<std::string> stops;
  std::optional<std::string> load_path;
  std::optional<std::string> save_path;
  std::optional<Index> draft;
  bool shows_stats = false;
  TextFlags text;
  ModelFlag model;
  RunFlags run;

  void add_to(CLI::App& command, Index default_count);
  /// Ahead of the work, so that a bad flag or path costs none. Keep the result until the end.
  [[nodiscard]] Outputs validate() const;
};

/// Standard output has failed. A state would be ahead of the text that arrived, so none is saved.
struct OutputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A session that writes to standard output, and stops at an interrupt.
struct Writing {
  explicit Writing(const WritingFlags& of_flags, std::optional<std::string> system = {});

  /// Takes the session's steps until there are no more. `is_enough` cancels them.
  void finish(const std::function<void(std::string_view)>& sink,
              const std::function<bool()>& is_enough);
  void show(std::string_view text);
  /// If `turns` throws Error, those that went before are saved.
  void take_turns(const std::function<void()>& turns) const;
  /// If the flags ask for it.
  void save() const;
  /// If the flags or a terminal ask for it.
  void report(bool is_mid_line) const;

  const WritingFlags& flags;
  Context context;
  Session session;
  GenerateOptions options;
  TextOutput output;
  SightNote sight;
  Index written = 0;
  double seconds = 0;
};

}  // namespace retain::cli
