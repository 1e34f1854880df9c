// What every function of the C API does at the door: it checks pointers, reads structs of any
// release, and turns exceptions into a status and a message.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/fail.hpp"
#include "base/shortages.hpp"
#include "retain/retain.h"
#include "retain/types.hpp"

namespace retain::c {

using detail::concat;
using detail::require;

// Each of these has a status. Any other Error is RETAIN_ERROR_ARGUMENT.
using detail::BadData;
using detail::TokenLimit;
using detail::TooSmall;

/// Keeps the message for retain_last_error, and returns `status`. It allocates nothing.
retain_status report(retain_status status, const char* function, const char* message);
/// Call while handling an exception. Keeps its message for retain_last_error.
retain_status report_exception(const char* function) noexcept;

template <class Body>
retain_status guard(const char* function, const Body& body) noexcept {
  try {
    body();
    return RETAIN_OK;
  } catch (...) {
    return report_exception(function);
  }
}

template <class T>
T& at(T* pointer, const char* name) {
  require(pointer != nullptr, name, " is null");
  return *pointer;
}

/// Where to put a new handle. It is null until then.
template <class T>
T*& result(T** pointer, const char* name) {
  return at(pointer, name) = nullptr;
}

void check_array(const void* data, std::size_t count, std::size_t element_size, const char* name);

/// `data` may be null if there are no elements.
template <class T>
std::span<T> array(T* data, std::size_t count, const char* name) {
  check_array(static_cast<const void*>(data), count, sizeof(T), name);
  return {data, count};
}

/// The C++ enumerator with the value of a C constant, which must not be past `last`.
template <class Enum>
Enum to_enum(std::int64_t value, Enum last, const char* name) {
  const auto most = static_cast<std::int64_t>(last);
  require(value >= 0 && value <= most, name, " must be from 0 to ", most, ", not ", value);
  return static_cast<Enum>(value);
}

/// Throws TokenLimit unless the argument `name`, with `held` tokens, has room for `count` more.
void require_token_room(const char* name, Index held, Index count, Index limit);

/// A struct's size in the release that brought it. Specialise this before adding a field.
template <class Struct>
constexpr std::size_t kFirstSize = sizeof(Struct);
template <>
inline constexpr std::size_t kFirstSize<retain_context_options> = offsetof(retain_context_options,
                                                                           block_limit);
template <>
inline constexpr std::size_t kFirstSize<retain_spec> = offsetof(retain_spec, qk_heads);
template <>
inline constexpr std::size_t kFirstSize<retain_attention_options> =
    offsetof(retain_attention_options, keep);
template <>
inline constexpr std::size_t kFirstSize<retain_model_info> = offsetof(retain_model_info,
                                                                      trained_length);
template <>
inline constexpr std::size_t kFirstSize<retain_stream_options> = offsetof(retain_stream_options,
                                                                          keep);
template <>
inline constexpr std::size_t kFirstSize<retain_session_options> = offsetof(retain_session_options,
                                                                           draft);

struct StructSizes {
  std::size_t first, now;
};

void read_struct(const void* theirs, void* ours, StructSizes sizes, const char* name);
void write_struct(const void* ours, void* theirs, StructSizes sizes, const char* name);

/// The fields that the caller's release lacks are zero, and all are if `theirs` is null. A field
/// that only the caller's has must be zero.
template <class Struct>
Struct read(const Struct* theirs, const char* name) {
  Struct ours = {};
  if (theirs != nullptr) read_struct(theirs, &ours, {kFirstSize<Struct>, sizeof ours}, name);
  return ours;
}

/// Writes as much as the caller's struct holds, and zeros in the fields that only it has.
template <class Struct>
void write(const Struct& ours, Struct* theirs, const char* name) {
  write_struct(&ours, &at(theirs, name), {kFirstSize<Struct>, sizeof ours}, name);
}

}  // namespace retain::c
