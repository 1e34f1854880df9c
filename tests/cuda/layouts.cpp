// Holds the emulator's fragment layouts to CuTe's, which NVIDIA runs on hardware. It needs CUTLASS,
// so .ci/cuda compiles it and CMake does not.
#include <cstdio>
#include <cute/tensor.hpp>

#include "emulator/fragments.hpp"

namespace {

using retain::emulator::Place;

template <class Ours, class Theirs>
int differences(const char* name, int elements, const Ours& ours, const Theirs& theirs) {
  int count = 0;
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < elements; ++i) count += ours(lane, i) == theirs(lane, i) ? 0 : 1;
  }
  std::printf("%s: %d of %d elements differ from CuTe's\n", name, count, 32 * elements);
  return count;
}

/// CuTe gives the bit that an element comes from, counting through the 32 rows of 128.
template <class Copy>
int load_differences(const char* name, bool transposed) {
  return differences(
      name, 8, [&](int lane, int i) { return retain::emulator::place_loaded(lane, i, transposed); },
      [](int lane, int i) {
        const int bit = typename cute::Copy_Traits<Copy>::DstLayout()(lane, 16 * i);
        return Place{bit / 128, bit % 128 / 16};
      });
}

}  // namespace

int main() {
  using namespace retain::emulator;
  // These give column-major offsets into A [M, K], B [N, K] and C [M, N].
  using Mma = cute::MMA_Traits<cute::SM80_16x8x16_F32BF16BF16F32_TN>;
  const auto of_16_rows = [](auto layout) {
    return [=](int lane, int i) { return Place{layout(lane, i) % 16, layout(lane, i) / 16}; };
  };
  const auto b = [layout = Mma::BLayout()](int lane, int i) {
    return Place{layout(lane, i) / 8, layout(lane, i) % 8};
  };
  int count = differences("mma A", 8, place_in_a, of_16_rows(Mma::ALayout()));
  count += differences("mma B", 4, place_in_b, b);
  count += differences("mma C", 4, place_in_c, of_16_rows(Mma::CLayout()));
  count += load_differences<cute::SM75_U32x4_LDSM_N>("ldmatrix", false);
  count += load_differences<cute::SM75_U16x8_LDSM_T>("ldmatrix.trans", true);
  return count == 0 ? 0 : 1;
}
