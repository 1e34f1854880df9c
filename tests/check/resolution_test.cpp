#include "retain/resolution.hpp"

#include <cmath>

#include "check/report/textbook.hpp"
#include "support/cases.hpp"

namespace retain::test {
namespace {

Resolution papers() { return expected_resolution({8, 64, 1}, {}, 1024, 256); }

TEST(Resolution, IsOneForAOneHotCurveAndZeroForAFlatOne) {
  EXPECT_EQ(attention_resolution(std::vector<double>{1000, -INFINITY, -INFINITY}), 1);
  EXPECT_EQ(attention_resolution(std::vector<double>(50, 3)), 0);
}

TEST(Resolution, GivesTheKnownValuesForRopeAndXpos) {
  const Resolution result = papers();
  EXPECT_NEAR(attention_resolution(result.encodings[0].scores), 0.4116, 5e-5);
  EXPECT_NEAR(attention_resolution(result.encodings[1].scores), 0.4207, 5e-5);
  // A geometric curve of ratio r has (1 − r)² / (1 + r).
  const double ratio = std::exp(-(1 - 0x1p-8) / 8);
  EXPECT_NEAR(attention_resolution(result.encodings[2].scores),
              (1 - ratio) * (1 - ratio) / (1 + ratio), 1e-12);
  EXPECT_EQ(result.encodings[1].blockwise_scores[511], result.encodings[1].scores[511]);
  EXPECT_EQ(result.encodings[1].blockwise_scores[512], -INFINITY);
}

TEST(Resolution, ShowsZetaDampingTheFastPairs) {
  const Resolution result = papers();
  const auto clarity = [](const Encoding& encoding) {
    EXPECT_NEAR(encoding.fast[700] + encoding.slow[700], encoding.scores[700], 1e-9);
    return Encoding::far_size(encoding.slow) / Encoding::far_size(encoding.fast);
  };
  EXPECT_EQ(result.fast_pairs, 18);
  EXPECT_GT(clarity(result.encodings[1]), 2 * clarity(result.encodings[0]));
}

TEST(Resolution, OfACaseIsTheMeanOfTheSubdiagonalsOfItsScores) {
  constexpr Index kTokens = 30;
  constexpr Index kBlock = 4;
  const CaseOptions settings = {
      .preset = Preset::xpos, .scale_base = 8, .layout = PairLayout::half};
  const Case inputs = detail::random_case({{4, 8, 1, 2}, 1, kTokens}, settings);
  const ScratchFolder folder;
  TensorFile file;
  file.tensors = {{"q", inputs.q}, {"k", inputs.k}};
  write_tensors(file, folder / "case");
  const std::vector<double> scores =
      reference::scores(inputs.spec, Case::view(inputs.q, 0), Case::view(inputs.k, 0));
  const Encoding xpos =
      measured_resolution(folder / "case", settings, kTokens, kBlock).encodings[1];
  for (const Index n : {0, 1, 6, 7, 29}) {
    const auto mean = [&](bool in_blocks) {
      double sum = 0;
      double count = 0;
      for (Index row = 0; row < 4 * kTokens; ++row) {
        const Index m = row % kTokens;
        if (m < n || (in_blocks && (m - n) / kBlock + 1 < m / kBlock)) continue;
        sum += scores[row * kTokens + m - n];
        ++count;
      }
      return count > 0 ? sum / count : -INFINITY;
    };
    EXPECT_NEAR(xpos.scores[n], mean(false), 1e-9) << n;
    EXPECT_NEAR(std::exp(xpos.blockwise_scores[n]), std::exp(mean(true)), 1e-9) << n;
  }
}

TEST(OverflowTrial, TheTextbookFormulaFailsWhereItShouldAndOursNever) {
  const detail::OverflowTrial trial = detail::run_overflow_trial(64, 1);
  EXPECT_EQ(trial.float16_limit, 9);
  EXPECT_EQ(trial.float32_limit, 71);
  EXPECT_GT(trial.positions.back(), 1000);
  for (std::size_t i = 0; i < trial.positions.size(); ++i) {
    EXPECT_LE(trial.ours[i], kTolerance);
    EXPECT_EQ(trial.float16[i] < 0.1, trial.positions[i] < 9) << trial.positions[i];
    EXPECT_EQ(trial.float32[i] < 1e-4, trial.positions[i] < 71) << trial.positions[i];
  }
}

}  // namespace
}  // namespace retain::test
