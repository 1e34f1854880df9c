#include <algorithm>
#include <climits>

#include "bindings/c/core/handles.hpp"
#include "ops/workers.hpp"

namespace retain::c {
namespace {

using detail::kMostThreads;

constexpr std::size_t kLargestBatch = std::size_t{1} << 20;

std::size_t batch_limit_of(const retain_context_options& options) {
  require(options.batch_limit <= kLargestBatch, "options.batch_limit must be at most ",
          kLargestBatch, ", not ", options.batch_limit);
  return options.batch_limit > 0 ? options.batch_limit : 1;
}

std::unique_ptr<retain_context> make_context(const retain_context_options& options) {
  const std::int64_t threads = options.threads == 0 ? 1 : options.threads;
  require(threads >= RETAIN_ALL_CORES && threads <= kMostThreads, "options.threads must be up to ",
          kMostThreads, " or RETAIN_ALL_CORES, not ", threads);
  require(options.block_limit >= 0, "options.block_limit must not be negative, but is ",
          options.block_limit);
  auto made = std::make_unique<retain_context>(ContextOptions{
      .threads = threads == RETAIN_ALL_CORES ? 0 : static_cast<int>(threads),
      .code_path = options.code_path != nullptr ? options.code_path : "",
      .executor = {options.executor, options.executor_user},
      .block_limit = static_cast<int>(std::min<std::int64_t>(options.block_limit, INT_MAX))});
  made->make_room(batch_limit_of(options));
  return made;
}

}  // namespace

std::size_t context_size(const retain_context_options* options,
                         const std::function<void(Context& context, std::size_t batch)>& reserve) {
  retain_context_options chosen = read(options, "options");
  // So that no thread is started. Nothing is run.
  chosen.executor = [](void*, int, void (*)(void*, int), void*) {};
  std::unique_ptr<retain_context> trial;
  const std::size_t fixed = measure([&] { trial = make_context(chosen); });
  reserve(trial->context, batch_limit_of(chosen));
  return fixed + detail::Workers::of(trial->context).bytes();
}

}  // namespace retain::c

using namespace retain::c;

void retain_context::make_room(std::size_t items) {
  if (items <= slots.size()) return;
  if (is_placed) {
    throw TooSmall(
        concat("count is ", items, ", but the batch_limit of context is ", slots.size()));
  }
  slots.resize(items);
}

retain_status retain_context_create(const retain_context_options* options,
                                    retain_context** context) {
  return guard(__func__, [&] {
    retain_context*& made = result(context, "context");
    const retain_context_options chosen = read(options, "options");
    made = place(chosen, "retain_op_context_memory_size or retain_model_context_memory_size",
                 [&](retain::detail::Arena* arena) {
                   std::unique_ptr<retain_context> fresh = make_context(chosen);
                   fresh->is_placed = arena != nullptr;
                   if (arena != nullptr) {
                     retain::detail::Workers::of(fresh->context).confine_to(arena->take_rest());
                   }
                   return fresh;
                 });
  });
}

void retain_context_destroy(retain_context* context) { delete context; }

retain_status retain_context_get_code_path(const retain_context* context, const char** name) {
  return guard(__func__,
               [&] { at(name, "name") = handle(context, "context").context.code_path().data(); });
}
