// The groups of checks that make up a report. Each adds to it.
#pragma once

#include <span>
#include <string>

#include "check/runner.hpp"
#include "check/truth.hpp"

namespace retain::detail {

constexpr const char* kReference = "float64 reference";
constexpr const char* kProvesNothing = "this input cannot tell right from wrong";

/// A check that passes if `error` is within `tolerance`, or is skipped if any answer would be.
Check judged(std::string name, std::string against, double error, double tolerance);
Check skipped(std::string name, std::string reason);
/// Adds `check`, or if one has its name already, keeps whichever is nearer to failing.
void keep_worst(std::vector<Check>& checks, Check check);

/// Marks the report as inconclusive, unless it has a diagnosis already.
void doubt(Report& report, std::string reason);

/// One way to run a case: a form of retention, or attention.
struct Way {
  std::string name;
  Form form;
};
std::vector<Way> ways_to_run(const Case& inputs, const CheckOptions& options);

/// What a group of checks works on.
struct Trial {
  Runner& runner;
  const Case& inputs;
  const Truth& truth;
  const CheckOptions& options;
  Report& report;
};

/// Each way against the reference, and the forms against one another.
void check_accuracy(const Trial& trial);
/// One line for each way, under the runner's name: for a runner beside the main one.
void check_accuracy_briefly(const Trial& trial);
/// Any split, hand-over between forms, and causality.
void check_streaming(const Trial& trial);
/// What ties retention to softmax attention, and the distance between the two.
void check_identities(Runner& runner, const Case& inputs, Form form, Report& report);
/// Judges the case's expected results, and diagnoses them if they fail.
void check_expected(const Trial& trial);

/// The runners of a check.
struct Runners {
  explicit Runners(const CheckOptions& options);

  std::unique_ptr<Runner> main;
  std::vector<std::unique_ptr<Runner>> others;
  std::vector<Check> absent;
};

/// All the groups.
Report check_case(const Case& inputs, const Runners& runners, const CheckOptions& options = {});

/// If a check failed and nothing has explained it, says that the fault is retain's own.
void blame_ourselves(Report& report);

}  // namespace retain::detail
