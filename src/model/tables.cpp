#include "model/tables.hpp"

#include "core/fail.hpp"

namespace retain::detail {
namespace {

template <class T>
Tensor table(const char* label, const char* type, const Shape& shape,
             const std::vector<T>& values) {
  static_assert(sizeof(T) == 8);
  const auto owner = std::make_shared<const std::vector<T>>(values);
  const Dims dims = {shape.heads, shape.key_dim / 2};
  const std::string_view bytes(reinterpret_cast<const char*>(owner->data()),
                               owner->size() * sizeof(T));
  return {label, type, dims, bytes, owner};
}

}  // namespace

Tables::Tables(const Spec& spec)
    : theta(table("theta", "U64", spec.shape, spec.theta)),
      log_decay(table("log_decay", "F64", spec.shape, spec.log_decay)) {}

void require_log_decays(const std::string& label, std::span<const double> log_decays) {
  for (const double value : log_decays) {
    require(value <= 0, label, " holds ", value,
            ", but the logarithm of a decay must be at most 0");
  }
}

}  // namespace retain::detail
