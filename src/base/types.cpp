#include "retain/types.hpp"

#include "cpu/common/half.hpp"

namespace retain {

BFloat16::BFloat16(float value) : bits(cpu::narrow_bf16(value)) {}
BFloat16::operator float() const { return cpu::widen_bf16(bits); }

Float16::Float16(float value) : bits(cpu::narrow_f16(value)) {}
Float16::operator float() const { return cpu::widen_f16(bits); }

}  // namespace retain
