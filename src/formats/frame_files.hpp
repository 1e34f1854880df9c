#pragma once

#include <string_view>

namespace retain::detail {

/// How a PredictionsWriter starts its file. NumPy never pads such a header to 256 bytes, so a run
/// can replace an earlier one's output, and yet no array of the user's own.
constexpr std::size_t kPredictionsHeader = 256;
constexpr std::string_view kPredictionsStart = {
    "\x93NUMPY\x01\x00\xF6\x00{'descr': '<f4', 'fortran_order': False, 'shape': (", 61};
static_assert(kPredictionsStart.back() == '(' && 10 + 0xF6 == kPredictionsHeader);

}  // namespace retain::detail
