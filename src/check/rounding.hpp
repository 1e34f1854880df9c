#pragma once

#include <optional>

#include "retain/types.hpp"

namespace retain::detail {

/// With no type, it stays in float64.
inline double round_to(std::optional<DType> type, double value) {
  const auto single = static_cast<float>(value);
  if (type == DType::bf16) return static_cast<float>(BFloat16(single));
  if (type == DType::f16) return static_cast<float>(Float16(single));
  return type ? single : value;
}

inline const char* name_of(DType type) {
  return type == DType::f32 ? "float32" : type == DType::bf16 ? "bfloat16" : "float16";
}

}  // namespace retain::detail
