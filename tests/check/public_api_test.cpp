// What a caller of the library can give, and the command cannot.
#include "retain/retain.hpp"
#include "support/cases.hpp"

namespace retain::test {
namespace {

TEST(PublicCases, RefuseWhatNoFlagCouldSay) {
  const ScratchFolder folder;
  EXPECT_TRUE(refuses([] { check(a_case(), {.tensors = {{"decay", -1.0}}}, {}); }, "decay is no"));
  EXPECT_TRUE(refuses([&] { apply_case(a_case(), {}, folder / "out", {.feed = -1}); }, "feed"));
  EXPECT_TRUE(refuses([] { measure_speed({{1, 2, 1}, 1, 0}, {}); }, "token"));
  EXPECT_TRUE(refuses([&] { require_replaceable(folder / "out", FileKind::other); }, "that kind"));
}

TEST(PublicResolution, RefusesNothingAndSequencesOfTwoLengths) {
  Context context;
  const Model model = Model::load(bundled_model());
  EXPECT_TRUE(refuses([&] { model_scores(context, model, {}); }, "no sequences"));
  EXPECT_TRUE(refuses([&] { model_scores(context, model, {{1, 2}, {1, 2, 3}}); }, "one length"));
  EXPECT_TRUE(refuses([] { to_svg(std::vector<LayerScores>()); }, "no layers"));
  EXPECT_TRUE(refuses([] { to_svg(Resolution{4, 1, 1}); }, "lacks the curves"));
}

TEST(PublicResolution, MeasuresAttentionBesideGatesAndRefusesALayerOfGatesAlone) {
  Context context;
  const auto scores_of = [&](const char* name) {
    return model_scores(context, Model::load(test_data() / "golden/models" / name), {{1, 2, 3}});
  };
  const std::vector<LayerScores> layers = scores_of("falcon_h1_multipliers");
  ASSERT_EQ(layers.size(), 2U);
  EXPECT_TRUE(layers[1].attention.has_value());
  EXPECT_TRUE(refuses([&] { scores_of("qwen3_5_vision"); }, "layer 0 has gates"));
}

TEST(PublicConversion, OfAModelInMemoryHasNoTokenizerToKeep) {
  Context context;
  const ScratchFolder folder;
  const Model small = convert(context, Model::load(bundled_model()), WeightType::q8);
  EXPECT_TRUE(refuses([&] { convert(context, small, folder / "out", {}); }, "cannot be kept"));
  EXPECT_THAT(inspect(Stream(small)), testing::Contains(testing::ElementsAre("tokenizer", "none")));

  convert(context, small, folder / "out", {.weights = WeightType::q8, .keeps_tokenizer = false});
  EXPECT_EQ(Model::load(folder / "out").fingerprint(), small.fingerprint());
  EXPECT_FALSE(inspect_file(folder / "out").has_value());
}

}  // namespace
}  // namespace retain::test
