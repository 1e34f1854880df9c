// How the module's functions answer bridge.js, which alone calls them and has checked the types.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "retain/context.hpp"
#include "retain/stream.hpp"

/// Each returns whether it succeeded, and leaves its result or its message as the reply.
// Emscripten exports whatever is marked as used.
#define RETAIN_EXPORT extern "C" [[gnu::used]] bool

namespace retain::wasm {

/// A module has one thread, and so one context.
Context& context();

void set_reply(std::span<const std::byte> bytes);
/// A reply to be filled in. Asked for first, it cannot fail once a state has changed.
std::span<float> reply_floats(Index count);
/// Makes the reply the message of the exception that is being handled.
void reply_with_error() noexcept;

/// The elements of an array or a text.
template <class Range>
void reply(const Range& range) {
  set_reply(std::as_bytes(std::span(range)));
}

inline void reply_number(double number) { reply(std::span(&number, 1)); }

/// What JavaScript holds, as a number.
struct Object {
  virtual ~Object() = default;
};

template <class T>
struct Held : Object {
  template <class... Arguments>
  explicit Held(const Arguments&... arguments) : value(arguments...) {}  // NOLINT(*-by-value)

  T value;
};

template <class T, class... Arguments>
void reply_with_new(const Arguments&... arguments) {
  std::unique_ptr<Object> object = std::make_unique<Held<T>>(arguments...);
  reply_number(static_cast<double>(reinterpret_cast<std::uintptr_t>(object.get())));
  object.release();  // NOLINT(*-unused-return-value): JavaScript owns it now.
}

/// An exception that left the module would leave its stack pointer behind.
template <class Work>
bool guarded(const Work& work) noexcept {
  try {
    work();
    return true;
  } catch (...) {
    reply_with_error();
    return false;
  }
}

/// Sizes are 32 bits here, so one that is too large would wrap rather than fail to be allocated.
void require_fits(const char* name, double floats);
/// The same for a head's matrix and for the keys and values of `tokens`, in all heads.
void require_state_fits(const Shape& shape, double tokens);

/// Throws unless such a stream fits. A `keep` of NaN is the default.
StreamOptions stream_options(const Model& model, int undo, int token_limit, double keep);

}  // namespace retain::wasm
