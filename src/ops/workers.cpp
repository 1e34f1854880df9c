#include "ops/workers.hpp"

#include <algorithm>
#include <atomic>

#include "base/fail.hpp"
#include "base/shortages.hpp"

namespace retain {
namespace detail {
namespace {

int thread_count(int requested) {
  require(requested >= 0 && requested <= kMostThreads, "threads must be from 0 to ", kMostThreads,
          ", not ", requested);
  return requested == 0 ? available_cores() : requested;
}

}  // namespace

Workers::Workers(const ContextOptions& options)
    : kernel_set_(choose_kernels(options.code_path)),
      threads_(thread_count(options.threads)),
      block_limit_(options.block_limit),
      executor_(options.executor),
      pool_(executor_.run == nullptr ? threads_ : 1) {
  require(block_limit_ >= 0, "block_limit must not be negative, but is ", block_limit_);
}

Workers& Workers::of(Context& context) {
  require(context.workers_ != nullptr, "the context has been moved from");
  return *context.workers_;
}

void Workers::confine_to(std::span<float> memory) {
  std::ranges::fill(memory, 0.0F);  // So that no step is the first to touch a page.
  callers_memory_ = memory;
  scratch_ = workspace_ = {};
}

void Workers::require_room(Index scratch_floats, Index workspace_floats) {
  const Index missing = scratch_floats + workspace_floats - std::ssize(*callers_memory_);
  if (missing <= 0) return;
  scratch_ = workspace_ = {};  // Or what this call has taken so far would starve the later ones.
  throw TooSmall(concat("the memory of context is too small for this call, by at least ",
                        missing * size_of(DType::f32), " bytes"));
}

void Workers::reserve_scratch(Index floats_per_thread) {
  const Index floats = round_up(floats_per_thread, cpu::kPanel) * threads();
  if (floats <= std::ssize(scratch_)) return;
  if (callers_memory_) {
    require_room(floats, std::ssize(workspace_));
    scratch_ = callers_memory_->first(floats);
  } else {
    scratch_ = own_scratch_ = AlignedFloats(floats);
  }
}

std::span<float> Workers::scratch(int thread) {
  const std::size_t share = scratch_.size() / threads();
  return scratch_.subspan(thread * share, share);
}

float* Workers::workspace(Index floats) {
  floats = round_up(floats, cpu::kPanel);
  if (floats <= std::ssize(workspace_)) return workspace_.data();
  if (callers_memory_) {
    require_room(std::ssize(scratch_), floats);
    workspace_ = callers_memory_->last(floats);
  } else {
    workspace_ = own_workspace_ = AlignedFloats(floats);
  }
  return workspace_.data();
}

/// The executor gets one task for each share of the scratch, and each takes indices until none is
/// left. So it need not say which of its threads is calling.
void Workers::hand_to_executor(Index count, const void* task, ErasedTask call) {
  if (count == 0) return;
  std::atomic<Index> next = 0;
  auto take_indices = [&](int thread) {
    for (Index index = next++; index < count; index = next++) call(task, index, thread);
  };
  executor_.run(
      executor_.user, static_cast<int>(std::min<Index>(count, threads_)),
      [](void* job, int thread) { (*static_cast<decltype(take_indices)*>(job))(thread); },
      &take_indices);
}

}  // namespace detail

Context::Context() : Context(ContextOptions{}) {}
Context::Context(const ContextOptions& options)
    : workers_(std::make_unique<detail::Workers>(options)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

int Context::threads() const { return workers_->threads(); }
std::string_view Context::code_path() const { return workers_->code_path(); }

}  // namespace retain
