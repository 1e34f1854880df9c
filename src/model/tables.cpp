#include "model/tables.hpp"

#include <cmath>

#include "base/fail.hpp"

namespace retain::detail {
namespace {

template <class T>
Tensor table(const char* label, const char* type, const Dims& dims, const std::vector<T>& values) {
  static_assert(sizeof(T) == 8);
  const auto owner = std::make_shared<const std::vector<T>>(values);
  const std::string_view bytes(reinterpret_cast<const char*>(owner->data()),
                               owner->size() * sizeof(T));
  return {label, type, dims, bytes, owner};
}

Dims dims_of(const Shape& shape) { return {shape.heads, shape.key_dim / 2}; }

}  // namespace

Tables::Tables(const Spec& spec)
    : theta(table("theta", "U64", dims_of(spec.shape), spec.theta)),
      log_decay(table("log_decay", "F64", dims_of(spec.shape), spec.log_decay)) {}

void require_log_decays(const std::string& label, std::span<const double> log_decays) {
  for (const double value : log_decays) {
    require(value <= 0, label, " holds ", value,
            ", but the logarithm of a decay must be at most 0");
  }
}

Tensor table_of_slopes(const std::vector<double>& slopes) {
  return table("alibi_slopes", "F64", {std::ssize(slopes)}, slopes);
}

void require_slopes(const std::string& label, std::span<const double> slopes) {
  for (const double slope : slopes) {
    require(std::isfinite(static_cast<float>(slope)), label, " holds ", slope,
            ", but a slope must be finite in float32");
  }
}

}  // namespace retain::detail
