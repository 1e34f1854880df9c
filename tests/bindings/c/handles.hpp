// Owns the C API's handles, and judges its statuses.
#pragma once

#include <memory>

#include "retain/retain.h"
#include "runtime/streams.hpp"

namespace retain::test {

inline testing::AssertionResult ok(retain_status status) {
  return testing::AssertionResult(status == RETAIN_OK) << retain_last_error();
}

/// Succeeds if the call failed in that way, with a message that holds `part`.
inline testing::AssertionResult fails(retain_status status, std::string_view part,
                                      retain_status expected = RETAIN_ERROR_ARGUMENT) {
  const std::string_view message = retain_last_error();
  return testing::AssertionResult(status == expected && message.find(part) != message.npos)
         << "status " << status << ", message '" << message << "'";
}

template <class T>
class Owned {
 public:
  /// Calls `create(arguments..., &handle)`.
  template <class Create, class... Arguments>
  Owned(void (*destroy)(T*), Create create, const Arguments&... arguments) {
    T* made = nullptr;
    if (create(arguments..., &made) != RETAIN_OK) throw Error(retain_last_error());
    handle_ = {made, destroy};
  }
  operator T*() const { return handle_.get(); }

 private:
  std::shared_ptr<T> handle_;
};

inline Owned<retain_context> c_context(retain_context_options options = {}) {
  options.struct_size = sizeof options;
  return {retain_context_destroy, retain_context_create, &options};
}
inline Owned<retain_op> c_retention(retain_spec spec) {
  spec.struct_size = sizeof spec;
  return {retain_op_destroy, retain_op_create_retention, &spec};
}
inline Owned<retain_op> c_attention(retain_spec spec, retain_attention_options options = {}) {
  spec.struct_size = sizeof spec;
  options.struct_size = sizeof options;
  return {retain_op_destroy, retain_op_create_attention, &spec, &options};
}
inline Owned<retain_state> c_state(const retain_op* op, retain_state_options options = {}) {
  options.struct_size = sizeof options;
  return {retain_state_destroy, retain_state_create, op, &options};
}
inline Owned<retain_model> c_model(const fs::path& path) {
  return {retain_model_destroy, retain_model_load, path.c_str()};
}
inline Owned<retain_stream> c_stream(const retain_model* model,
                                     retain_stream_options options = {}) {
  options.struct_size = sizeof options;
  return {retain_stream_destroy, retain_stream_create, model, &options};
}
inline Owned<retain_sampler> c_sampler(const retain_model* model,
                                       retain_sampler_options options = {}) {
  options.struct_size = sizeof options;
  return {retain_sampler_destroy, retain_sampler_create, model, &options};
}

/// Memory of exactly the size asked for, at the worst alignment.
class Supply {
 public:
  /// Returns `options` with memory of the size that `measure(&options, &size)` gives.
  template <class Options, class Measure>
  Options to(Options options, const Measure& measure) {
    options.struct_size = sizeof options;
    if (measure(&options, &options.memory_size) != RETAIN_OK) throw Error(retain_last_error());
    options.memory = &blocks_.emplace_back(options.memory_size + 1, '\xFF')[1];
    return options;
  }

  Owned<retain_context> context(const retain_op* op, retain_context_options options = {}) {
    return c_context(to(options, std::bind_front(retain_op_context_memory_size, op)));
  }
  Owned<retain_context> context(const retain_model* model, std::size_t tokens,
                                retain_context_options options = {}) {
    return c_context(to(options, [&](const auto* chosen, std::size_t* size) {
      return retain_model_context_memory_size(model, chosen, tokens, size);
    }));
  }
  Owned<retain_state> state(const retain_op* op, retain_state_options options = {}) {
    return c_state(op, to(options, std::bind_front(retain_state_memory_size, op)));
  }
  Owned<retain_stream> stream(const retain_model* model, retain_stream_options options = {}) {
    return c_stream(model, to(options, std::bind_front(retain_stream_memory_size, model)));
  }

 private:
  std::vector<detail::AlignedBytes> blocks_;
};

inline retain_view c_view(const View& view) {
  return {view.data,
          static_cast<std::int64_t>(view.dtype),
          view.extents.heads,
          view.extents.tokens,
          view.extents.channels,
          view.strides.head,
          view.strides.token,
          view.strides.channel};
}

/// Tokens [first, first + count) of the problem.
inline retain_op_item c_item(const Problem& problem, retain_state* state, Floats& output,
                             Index first, Index count) {
  State unused(problem.op);
  const RetentionItem item = problem.item(unused, output, first, count);
  return {state, c_view(item.q), c_view(item.k), c_view(item.v), c_view(item.out)};
}

inline retain_status run(const retain_op* op, retain_context* context, const retain_op_item& item,
                         std::int64_t form = RETAIN_FORM_CHUNKWISE) {
  return retain_op_run(op, context, item.state, &item.q, &item.k, &item.v, &item.out, form);
}

/// The bytes that `save(bytes, capacity, &size)` writes.
template <class Save>
std::string saved_by(const Save& save) {
  std::size_t size = 0;
  EXPECT_TRUE(ok(save(nullptr, 0, &size)));
  std::string bytes(size, '\0');
  EXPECT_TRUE(ok(save(bytes.data(), bytes.size(), &size)));
  return bytes;
}
inline std::string saved(const retain_state* state) {
  return saved_by(std::bind_front(retain_state_save_buffer, state));
}
inline std::string saved(const retain_stream* stream, const retain_sampler* sampler = nullptr) {
  return saved_by(std::bind_front(retain_stream_save_buffer, stream, sampler));
}

/// An executor that runs the tasks backwards on the calling thread, and counts its calls in `user`.
inline void run_backwards(void* user, int count, void (*task)(void*, int), void* job) {
  ++*static_cast<int*>(user);
  while (count > 0) task(job, --count);
}

inline fs::path hybrid_model() { return test_data() / "golden/models/fla_hybrid_attention"; }

}  // namespace retain::test
