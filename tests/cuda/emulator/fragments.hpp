// Which entry of a matrix each lane holds, from the PTX manual. Elements count through a lane's
// registers in order, the low half of each first. layouts.cpp holds these to CuTe's.
#pragma once

namespace retain::emulator {

struct Place {
  int row, column;

  bool operator==(const Place&) const = default;
};

// mma.m16n8k16 has two elements in each register, and mma.m16n8k32 four. With K as that name has
// it, A is 16×K, B is K×8, and C and D are 16×8.
constexpr Place place_in_a(int lane, int element, int each) {
  return {lane / 4 + element / each % 2 * 8,
          (lane % 4 + element / each / 2 * 4) * each + element % each};
}
constexpr Place place_in_b(int lane, int element, int each) {
  return {(lane % 4 + element / each * 4) * each + element % each, lane / 4};
}
constexpr Place place_in_c(int lane, int element) {
  return {lane / 4 + element / 2 * 8, lane % 4 * 2 + element % 2};
}

/// ldmatrix: the row is the lane that gave the address, and the column counts from there.
constexpr Place place_loaded(int lane, int element, bool transposed) {
  const int first_row = element / 2 * 8;
  const int along = lane % 4 * 2 + element % 2;
  return transposed ? Place{first_row + along, lane / 4} : Place{first_row + lane / 4, along};
}

}  // namespace retain::emulator
