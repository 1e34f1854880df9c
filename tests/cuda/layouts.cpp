// Holds the emulator's fragment layouts to CuTe's, which NVIDIA runs on hardware. It needs CUTLASS,
// so .ci/cuda compiles it and CMake does not.
#include <cstdio>
#include <cute/tensor.hpp>
#include <string>

#include "emulator/fragments.hpp"

namespace {

using retain::emulator::Place;

template <class Ours, class Theirs>
int differences(const std::string& name, int elements, const Ours& ours, const Theirs& theirs) {
  int count = 0;
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < elements; ++i) count += ours(lane, i) == theirs(lane, i) ? 0 : 1;
  }
  std::printf("%s: %d of %d elements differ from CuTe's\n", name.c_str(), count, 32 * elements);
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

/// CuTe gives column-major offsets into A [M, K], B [N, K] and C [M, N].
template <class Operation>
int product_differences(const std::string& name, int each) {
  using namespace retain::emulator;
  using Mma = cute::MMA_Traits<Operation>;
  const auto of_16_rows = [](auto layout) {
    return [=](int lane, int i) { return Place{layout(lane, i) % 16, layout(lane, i) / 16}; };
  };
  const auto b = [layout = typename Mma::BLayout()](int lane, int i) {
    return Place{layout(lane, i) / 8, layout(lane, i) % 8};
  };
  const auto ours = [=](auto place) {
    return [=](int lane, int i) { return place(lane, i, each); };
  };
  return differences(name + " A", 4 * each, ours(place_in_a), of_16_rows(typename Mma::ALayout())) +
         differences(name + " B", 2 * each, ours(place_in_b), b) +
         differences(name + " C", 4, place_in_c, of_16_rows(typename Mma::CLayout()));
}

}  // namespace

int main() {
  int count = product_differences<cute::SM80_16x8x16_F32BF16BF16F32_TN>("mma.bf16", 2);
  count += product_differences<cute::SM80_16x8x16_F32F16F16F32_TN>("mma.f16", 2);
  count += product_differences<cute::SM80_16x8x32_S32S8S8S32_TN>("mma.s8", 4);
  count += load_differences<cute::SM75_U32x4_LDSM_N>("ldmatrix", false);
  count += load_differences<cute::SM75_U16x8_LDSM_T>("ldmatrix.trans", true);
  return count == 0 ? 0 : 1;
}
