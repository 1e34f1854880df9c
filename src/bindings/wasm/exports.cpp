#include "exports.hpp"

#include <cmath>
#include <new>
#include <vector>

#include "base/fail.hpp"
#include "base/memory.hpp"

namespace retain::wasm {
namespace {

std::vector<std::byte> reply_bytes;

}  // namespace

Context& context() {
  static Context only;
  return only;
}

void set_reply(std::span<const std::byte> bytes) {
  // Room for any short message, so that running out of memory can still be reported.
  reply_bytes.reserve(1024);
  reply_bytes.assign(bytes.begin(), bytes.end());
}

std::span<float> reply_floats(Index count) {
  require_fits("the result", static_cast<double>(count));
  reply_bytes.resize(count * sizeof(float));
  return {reinterpret_cast<float*>(reply_bytes.data()), static_cast<std::size_t>(count)};
}

void reply_with_error() noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    reply(std::string_view("there is not enough memory"));
  } catch (const std::exception& error) {
    reply(std::string_view(error.what()));
  }
}

void require_fits(const char* name, double floats) {
  constexpr double kMostMebibytes = 1024;
  const double mebibytes = floats * sizeof(float) / (1 << 20);
  detail::require(mebibytes <= kMostMebibytes, name, " would take ", std::llround(mebibytes),
                  " MiB, but WebAssembly has room for ", kMostMebibytes);
}

void require_state_fits(const Shape& shape, double tokens) {
  const auto padded = [](Index size) { return static_cast<double>(detail::round_up(size, 32)); };
  const double keys = padded(shape.key_dim), values = padded(shape.value_dim);
  require_fits("the state", static_cast<double>(shape.heads) *
                                (keys * values + (tokens + 64) * (keys + values)));
}

extern "C" {
[[gnu::used]] const std::byte* reply_data() { return reply_bytes.data(); }
[[gnu::used]] std::size_t reply_size() { return reply_bytes.size(); }
[[gnu::used]] void destroy(Object* object) { delete object; }
}

}  // namespace retain::wasm
