#include <cmath>
#include <numbers>

#include "support/problem.hpp"

namespace retain::test {
namespace {

TEST(Angle, IsTheNearestFractionOfATurn) {
  // From 200-bit arithmetic.
  EXPECT_EQ(Angle::from_radians(1.0).units, 0x28BE60DB9391054AU);
  EXPECT_EQ(Angle::from_radians(0.1).units, 0x041309AF8EC1B3CBU);
  EXPECT_EQ(Angle::from_radians(1e-4).units, 0x00010B04870E0488U);
  EXPECT_EQ(Angle::from_radians(-2.5).units, 0x9A240DDB0F1572C6U);
  EXPECT_EQ(Angle::from_radians(1000).units, 0x27AA59B86E7CAB00U);
  EXPECT_EQ(Angle::from_radians(std::numbers::pi).units, 0x7FFFFFFFFFFFFE98U);
  EXPECT_EQ(Angle::from_radians(1e-20).units, 0U);
  EXPECT_DOUBLE_EQ(Angle::from_radians(-2.5).radians(), -2.5);
  EXPECT_TRUE(refuses([] { Angle::from_radians(NAN); }, "theta"));
}

TEST(Spec, PresetsFillThePapersTables) {
  const Shape shape = {.heads = 2, .key_dim = 8, .value_dim = 3};
  const Index head_1_pair_2 = 6;
  const double log_gamma = std::log(1 - 1.0 / 64);
  const double log_zeta = std::log(0.9 / 1.4);
  EXPECT_NEAR(Spec::rope(shape).theta[head_1_pair_2].radians(), 0.01, 1e-17);
  EXPECT_EQ(Spec::rope(shape).log_decay[head_1_pair_2], 0);
  EXPECT_DOUBLE_EQ(Spec::retnet(shape).log_decay[head_1_pair_2], log_gamma);
  EXPECT_DOUBLE_EQ(Spec::xpos(shape).log_decay[head_1_pair_2], log_zeta / 512);
  EXPECT_DOUBLE_EQ(Spec::xpos_retention(shape, 1).log_decay[head_1_pair_2], log_gamma + log_zeta);
  EXPECT_DOUBLE_EQ(*Retention(Spec::rope(shape)).spec().scale, 1 / std::sqrt(8.0));
}

TEST(Spec, GammaStaysBelowOneInLateHeads) {
  EXPECT_DOUBLE_EQ(Spec::retnet({.heads = 64, .key_dim = 2, .value_dim = 1}).log_decay[63],
                   -0x1p-68);
}

TEST(Spec, PartialRotationSpreadsTheTablesOverThePairsThatTurn) {
  const Spec partial = Spec::xpos({.heads = 1, .key_dim = 8, .value_dim = 1, .rotary_dim = 4});
  const Spec narrow = Spec::xpos({.heads = 1, .key_dim = 4, .value_dim = 1});
  EXPECT_THAT(partial.theta,
              testing::ElementsAre(narrow.theta[0], narrow.theta[1], Angle{}, Angle{}));
  EXPECT_THAT(partial.log_decay,
              testing::ElementsAre(narrow.log_decay[0], narrow.log_decay[1], 0, 0));
}

TEST(Spec, RefusesBadValuesByName) {
  const auto refuses_change = [](void (*change)(Spec&), const std::string& part) {
    Spec spec = Spec::xpos_retention({.heads = 4, .key_dim = 8, .value_dim = 8});
    change(spec);
    return refuses([&] { Retention{spec}; }, part);
  };
  EXPECT_TRUE(refuses_change([](Spec& s) { s.shape.rotary_dim = 5; }, "rotary_dim must be even"));
  EXPECT_TRUE(refuses_change([](Spec& s) { s.shape.rotary_dim = 10; }, "rotary_dim"));
  EXPECT_TRUE(refuses_change([](Spec& s) { s.shape.key_dim = 7; }, "key_dim must be even"));
  EXPECT_TRUE(refuses_change([](Spec& s) { s.shape.value_dim = 0; }, "value_dim"));
  EXPECT_TRUE(refuses_change([](Spec& s) { s.shape.heads = Index{1} << 62; }, "heads"));
  EXPECT_TRUE(refuses_change([](Spec& s) { s.shape.kv_heads = 3; }, "must divide heads"));
  EXPECT_TRUE(refuses_change([](Spec& s) { s.log_decay[6] = 1e-9; }, "log_decay[1, 2]"));
  EXPECT_TRUE(refuses_change([](Spec& s) { s.log_decay[0] = NAN; }, "log_decay[0, 0]"));
  EXPECT_TRUE(refuses_change([](Spec& s) { s.theta.pop_back(); }, "theta has 15 entries"));
  EXPECT_TRUE(refuses_change([](Spec& s) { s.scale = NAN; }, "scale"));
  EXPECT_TRUE(refuses([] { Spec::xpos({1, 2, 1}, 0); }, "scale_base"));
}

}  // namespace
}  // namespace retain::test
