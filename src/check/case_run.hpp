#pragma once

#include <vector>

#include "check/case.hpp"

namespace retain::detail {

/// A case's streams and their output, ready to go through the public API.
class CaseRun {
 public:
  /// The case must outlive it.
  explicit CaseRun(const Case& inputs);

  /// Runs every token, `feed` in each call, or all in one if that is 0. The states carry on.
  void run(Context& context, Form form, Index feed = 0);

  const std::vector<float>& output() const { return output_; }
  std::vector<float> final_state() const;

 private:
  const Case& case_;
  std::vector<State> states_;
  std::vector<BatchItem> batch_;
  std::vector<float> output_;
};

}  // namespace retain::detail
