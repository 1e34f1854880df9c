// Cuts calls of retention into heads, columns and chunks, and hands those to the kernels.
#pragma once

#include "ops/retention/job.hpp"
#include "ops/workers.hpp"

namespace retain::detail {

/// Throws Error if `form` is none of those that there are.
void validate_form(Form form);

/// For one call or more. The workers must have the scratch that the spec needs.
class Schedule {
 public:
  Schedule(Workers& workers, const PreparedSpec& prepared)
      : workers_(workers), prepared_(prepared) {}

  /// Runs `job_at(i)` for each i below `count`, on distinct states.
  template <class JobAt>
  void run(const Method& method, Index count, const JobAt& job_at) const {
    const auto call = [](const void* erased, Index i) -> RetentionJob {
      return (*static_cast<const JobAt*>(erased))(i);
    };
    run(method, Jobs{call, &job_at, count});
  }

  void run(const Method& method, const RetentionJob& job) const {
    run(method, 1, [&](Index) { return job; });
  }

 private:
  struct Jobs {
    RetentionJob (*call)(const void* job_at, Index i);
    const void* job_at;
    Index count;

    RetentionJob operator[](Index i) const { return call(job_at, i); }
  };
  class Pass;

  void run(const Method& method, const Jobs& jobs) const;

  Workers& workers_;
  const PreparedSpec& prepared_;
};

}  // namespace retain::detail
