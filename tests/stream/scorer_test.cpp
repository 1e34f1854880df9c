#include "stream/scorer.hpp"

#include <cmath>
#include <numeric>

#include "support/logits.hpp"

namespace retain::test {
namespace {

TEST(Scorer, AddsUpTheSurpriseOfPyTorchsLogits) {
  const fs::path results = test_data() / "austen_logits.safetensors";
  const std::vector<Token> tokens = input_ids(results);
  const Floats logits = expected_logits(results);
  const std::size_t vocabulary = logits.size() / tokens.size();
  double nats = 0;
  for (std::size_t t = 1; t < tokens.size(); ++t) {
    const std::span<const float> row = std::span(logits).subspan((t - 1) * vocabulary, vocabulary);
    double total = 0;
    for (const double logit : row) total += std::exp(logit);
    nats += std::log(total) - row[tokens[t]];
  }
  Context context;
  Stream stream(Model::load(bundled_model()));
  detail::Scorer scorer(context, stream);
  scorer.add(std::span(tokens).first(30));
  scorer.add(std::span(tokens).subspan(30));
  EXPECT_EQ(scorer.scored_tokens(), std::ssize(tokens) - 1);
  EXPECT_NEAR(scorer.nats(), nats, 1e-5 * nats);
}

TEST(Scorer, WithALengthScoresEachPieceAsANewText) {
  const Model model = Model::load(test_data() / "golden/models/fla_hybrid_attention");
  std::vector<Token> tokens(50);
  std::iota(tokens.begin(), tokens.end(), 3);
  Context context;
  Stream begun(model);
  begun.feed(context, std::vector<Token>{1});
  double nats = 0;
  for (const auto& [first, count] : {std::pair{0, 20}, {20, 20}, {40, 10}}) {
    Stream stream = begun;
    detail::Scorer piece(context, stream);
    piece.add(std::span(tokens).subspan(first, count));
    nats += piece.nats();
  }
  detail::Scorer scorer(context, begun, 20);
  scorer.add(std::span(tokens).first(7));
  scorer.add(std::span(tokens).subspan(7));
  EXPECT_EQ(scorer.scored_tokens(), 50);
  EXPECT_NEAR(scorer.nats(), nats, 1e-12 * nats);
}

}  // namespace
}  // namespace retain::test
