#include <cmath>
#include <limits>

#include "support/problem.hpp"

namespace retain::test {
namespace {

/// Every finite number survives a round trip, and all between two neighbours go to the nearer.
template <class Half>
void expect_round_to_nearest_even(std::uint16_t infinity) {
  const auto value_of = [](int bits) {
    Half half;
    half.bits = static_cast<std::uint16_t>(bits);
    return static_cast<float>(half);
  };
  for (int bits = 0; bits + 1 < infinity; ++bits) {
    const float middle = value_of(bits) + (value_of(bits + 1) - value_of(bits)) / 2;
    ASSERT_EQ(Half(value_of(bits)).bits, bits);
    ASSERT_EQ(Half(-value_of(bits)).bits, bits | 0x8000);
    ASSERT_EQ(Half(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(Half(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(value_of(infinity), INFINITY);
  EXPECT_EQ(Half(INFINITY).bits, infinity);
  EXPECT_EQ(Half(std::numeric_limits<float>::max()).bits, infinity);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(NAN))));
}

TEST(Types, BFloat16RoundsToNearestEven) {
  EXPECT_EQ(BFloat16(1.5F).bits, 0x3FC0);
  expect_round_to_nearest_even<BFloat16>(0x7F80);
}

TEST(Types, Float16RoundsToNearestEven) {
  EXPECT_EQ(Float16(1.5F).bits, 0x3E00);
  EXPECT_EQ(Float16(0x1p-24F).bits, 1);
  EXPECT_EQ(Float16(65519.0F).bits, 0x7BFF);
  EXPECT_EQ(Float16(65520.0F).bits, 0x7C00);
  expect_round_to_nearest_even<Float16>(0x7C00);
}

}  // namespace
}  // namespace retain::test
