#pragma once

#include <limits>
#include <span>
#include <vector>

#include "generate/serving/task.hpp"

namespace retain::detail {

/// Takes tasks one step further, through the model together.
class Stepper {
 public:
  struct Done {
    Index tokens_read = 0;
    Index tokens_written = 0;
    double seconds = 0;
  };

  Stepper(const Model& model, const SchedulerOptions& options);

  Context& context() { return context_; }
  /// The tasks come oldest first, and none has ended or needs tending.
  Done step(std::span<Task* const> tasks);

 private:
  struct Reading {
    Task* task;
    std::span<const Token> tokens = {};
  };
  /// A choice's stream takes tokens, and then perhaps draws one.
  struct Turn {
    Task* task;
    Choice* choice;
    std::span<const Token> tokens = {};
    bool draws = true;
  };

  double work_at(Index position) const;
  double share_out(std::span<Reading> readings, double work, Index rows) const;
  void score(std::span<const Reading> readings);
  void take(std::span<const Turn> turns);
  void draw(std::span<const Turn> turns, std::span<const StreamItem> batch);
  void learn(double work, double seconds, bool was_full);

  Model model_;
  Context context_;
  DrawScratch scratch_;
  LogitRows rows_;
  Index most_logit_rows_;

  /// For each layer of attention, the work for each key that it sees, and the most that it does.
  std::vector<std::pair<double, Index>> attention_;
  double wanted_seconds_;
  double least_seconds_ = std::numeric_limits<double>::infinity();  ///< Of any pass so far.
  double work_per_step_;
};

}  // namespace retain::detail
