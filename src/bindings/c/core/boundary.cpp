#include "bindings/c/core/boundary.hpp"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <limits>
#include <new>
#include <stdexcept>
#include <string_view>

#include "base/platform.hpp"

#define RETAIN_QUOTE(x) #x
#define RETAIN_DOTTED(a, b, c) RETAIN_QUOTE(a) "." RETAIN_QUOTE(b) "." RETAIN_QUOTE(c)

namespace retain::c {
namespace {

/// Not a string, so that running out of memory can be reported too.
RETAIN_THREAD_LOCAL char last_error[1024];
/// How much is kept of each end of a message that a long path has made too long.
constexpr std::size_t kKeptBytes = 480;
/// Far above any struct, and below most numbers that were never set.
constexpr std::size_t kLargestStruct = 4096;

std::size_t start_of_character(std::string_view text, std::size_t at) {
  while (at > 0 && (text[at] & 0xC0) == 0x80) --at;
  return at;
}

/// A size below the first release's is a slip, such as the sizeof of a pointer. To take it would be
/// to ignore the caller's options.
std::size_t struct_size_of(const void* theirs, StructSizes sizes, const char* name) {
  std::size_t size = 0;
  std::memcpy(&size, theirs, sizeof size);
  require(size >= sizes.first && size <= kLargestStruct && size % alignof(std::size_t) == 0, name,
          ".struct_size is ", size, ", but must be the sizeof of its struct");
  return size;
}

}  // namespace

retain_status report(retain_status status, const char* function, const char* message) {
  const std::string_view text = message;
  if (text.size() <= 2 * kKeptBytes) {
    std::snprintf(last_error, sizeof last_error, "%s: %s", function, message);
  } else {
    std::snprintf(last_error, sizeof last_error, "%s: %.*s…%s", function,
                  static_cast<int>(start_of_character(text, kKeptBytes)), message,
                  message + start_of_character(text, text.size() - kKeptBytes));
  }
  return status;
}

retain_status report_exception(const char* function) noexcept {
  try {
    throw;
  } catch (const BadData& error) {
    return report(RETAIN_ERROR_DATA, function, error.what());
  } catch (const TooSmall& error) {
    return report(RETAIN_ERROR_TOO_SMALL, function, error.what());
  } catch (const TokenLimit& error) {
    return report(RETAIN_ERROR_TOKEN_LIMIT, function, error.what());
  } catch (const detail::NoDeviceMemory& error) {
    return report(RETAIN_ERROR_NO_MEMORY, function, error.what());
  } catch (const Error& error) {
    return report(RETAIN_ERROR_ARGUMENT, function, error.what());
  } catch (const std::bad_alloc&) {
    return report(RETAIN_ERROR_NO_MEMORY, function, "out of memory");
  } catch (const std::length_error&) {
    return report(RETAIN_ERROR_NO_MEMORY, function, "out of memory");
  } catch (const std::exception& error) {
    return report(RETAIN_ERROR_INTERNAL, function, error.what());
  } catch (...) {
    return report(RETAIN_ERROR_INTERNAL, function, "an unknown exception");
  }
}

void check_array(const void* data, std::size_t count, std::size_t element_size, const char* name) {
  require(data != nullptr || count == 0, name, " is null, but its count is ", count);
  // Such as a negative number that was taken for a size.
  require(count <= std::numeric_limits<std::ptrdiff_t>::max() / element_size, name,
          " has a count of ", count, ", which is more than any memory holds");
}

void require_token_room(const char* name, Index held, Index count, Index limit) {
  if (count <= limit - held) return;
  throw TokenLimit(concat(name, " holds ", held, " tokens and has no room for ", count,
                          " more, as its token_limit is ", limit,
                          "; raise that, or use a window or blocks"));
}

void read_struct(const void* theirs, void* ours, StructSizes sizes, const char* name) {
  const std::span bytes(static_cast<const char*>(theirs), struct_size_of(theirs, sizes, name));
  const std::size_t shared = std::min(bytes.size(), sizes.now);
  require(std::ranges::all_of(bytes.subspan(shared), [](char byte) { return byte == 0; }), name,
          " sets a field that this release, ", retain_version(), ", does not have");
  std::memcpy(ours, theirs, shared);
}

void write_struct(const void* ours, void* theirs, StructSizes sizes, const char* name) {
  const std::size_t size = struct_size_of(theirs, sizes, name);
  std::memset(theirs, 0, size);
  std::memcpy(theirs, ours, std::min(size, sizes.now));
  std::memcpy(theirs, &size, sizeof size);
}

}  // namespace retain::c

const char* retain_version() {
  return RETAIN_DOTTED(RETAIN_VERSION_MAJOR, RETAIN_VERSION_MINOR, RETAIN_VERSION_PATCH);
}

const char* retain_last_error() { return retain::c::last_error; }
