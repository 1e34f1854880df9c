// Cuts calls of retention into heads and chunks, and hands those to the kernels.
#pragma once

#include "core/engine.hpp"
#include "ops/snapshot.hpp"
#include "retain/retention.hpp"

namespace retain::detail {

/// Throws Error if `form` is none of those that there are.
void validate_form(Form form);

/// All that decides the bits of a call, beside its input.
struct Method {
  const cpu::Kernels* kernels = nullptr;
  Form form = Form::chunkwise;
  Index chunk_offset = 0;

  bool operator==(const Method&) const = default;
};

/// Tokens [first, first + tokens) of the views of `item`, to go into `state`.
struct Job {
  Snapshot& state;
  const BatchItem& item;
  Index first;
  Index tokens;
};

/// For one call or more. The engine must have the scratch that the plan needs.
class Schedule {
 public:
  Schedule(Engine& engine, const Plan& plan) : engine_(engine), plan_(plan) {}

  /// Runs `job_at(i)` for each i below `count`, on distinct states.
  template <class JobAt>
  void run(const Method& method, Index count, const JobAt& job_at) const {
    const Index heads = plan_.spec().shape.heads;
    double work = 0;
    for (Index i = 0; i < count; ++i) work += work_of(job_at(i));
    engine_.for_each(count * heads, work, [&](Index task, int thread) {
      run_head(method, job_at(task / heads), task % heads, engine_.scratch(thread).data());
    });
    for (Index i = 0; i < count; ++i) advance(method, job_at(i));
  }

  void run(const Method& method, const Job& job) const {
    run(method, 1, [&](Index) { return job; });
  }

 private:
  double work_of(const Job& job) const;
  void run_head(const Method& method, const Job& job, Index head, float* scratch) const;
  static void advance(const Method& method, const Job& job);

  Engine& engine_;
  const Plan& plan_;
};

}  // namespace retain::detail
