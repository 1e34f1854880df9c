#pragma once

#include <cstdint>

#include "retain/export.h"

namespace retain {

/// Sizes, counts and strides.
using Index = std::int64_t;

/// A token's id in a vocabulary.
using Token = std::int32_t;

/// How numbers are stored. States and sums are float32 whatever the inputs are.
enum class DType { f32, bf16, f16 };

/// Storage for a 16-bit number. Conversion from float rounds to nearest, ties to even.
struct RETAIN_API BFloat16 {
  std::uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float value);
  explicit operator float() const;
};

/// As BFloat16, for IEEE binary16.
struct RETAIN_API Float16 {
  std::uint16_t bits = 0;

  Float16() = default;
  explicit Float16(float value);
  explicit operator float() const;
};

}  // namespace retain
