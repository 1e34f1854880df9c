#pragma once

#include <initializer_list>
#include <string_view>

#include "cuda/emulator/machine.hpp"

namespace retain::emulator {

/// The kernel `name` of a PTX module. Throws Fault for any statement that is not modelled.
Program parse(std::string_view module, std::string_view name);

/// As in `ld.global.v2.f32`. Decoding takes the modifiers that it models, and none may be left.
class Opcode {
 public:
  explicit Opcode(std::string_view text);

  bool is(std::string_view name) const { return name_ == name; }
  bool take(std::string_view modifier);
  /// Takes them only if all are there.
  bool take_all(std::initializer_list<std::string_view> modifiers);
  /// Takes those of the scalar types, in order.
  std::vector<Type> take_types();
  bool is_spent() const { return modifiers_.empty(); }

 private:
  std::string_view name_;
  std::vector<std::string_view> modifiers_;
};

// Each fills in an instruction of its family and returns how many operands it takes, or else −1.
int decode_arithmetic(Opcode& opcode, Instruction& instruction);
int decode_memory(Opcode& opcode, Instruction& instruction);
int decode_collective(Opcode& opcode, Instruction& instruction);

}  // namespace retain::emulator
