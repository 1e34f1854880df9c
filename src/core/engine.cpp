#include "core/engine.hpp"

#include "core/fail.hpp"

namespace retain {
namespace detail {
namespace {

constexpr int kMostThreads = 1024;

int thread_count(int requested) {
  require(requested >= 0 && requested <= kMostThreads, "threads must be from 0 to ", kMostThreads,
          ", not ", requested);
  return requested == 0 ? available_cores() : requested;
}

void grow(AlignedFloats& memory, Index floats) {
  if (std::ssize(memory) < floats) memory = AlignedFloats(floats);
}

}  // namespace

Engine::Engine(const ContextOptions& options)
    : kernel_set_(choose_kernels(options.code_path)), pool_(thread_count(options.threads)) {}

Engine& Engine::of(Context& context) {
  require(context.engine_ != nullptr, "the context has been moved from");
  return *context.engine_;
}

void Engine::reserve_scratch(Index floats_per_thread) {
  grow(scratch_, round_up(floats_per_thread, cpu::kPanel) * threads());
}

std::span<float> Engine::scratch(int thread) {
  const std::size_t share = scratch_.size() / threads();
  return std::span(scratch_).subspan(thread * share, share);
}

float* Engine::workspace(Index floats) {
  grow(workspace_, floats);
  return workspace_.data();
}

}  // namespace detail

Context::Context() : Context(ContextOptions{}) {}
Context::Context(const ContextOptions& options)
    : engine_(std::make_unique<detail::Engine>(options)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

int Context::threads() const { return engine_->threads(); }
std::string_view Context::code_path() const { return engine_->code_path(); }

}  // namespace retain
