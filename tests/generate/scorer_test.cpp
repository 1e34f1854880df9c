#include "retain/scorer.hpp"

#include <cmath>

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
  Scorer scorer(Model::load(bundled_model()));
  scorer.add(context, std::span(tokens).first(30));
  scorer.add(context, std::span(tokens).subspan(30));
  EXPECT_EQ(scorer.total().scored_tokens, std::ssize(tokens) - 1);
  EXPECT_NEAR(scorer.total().nats, nats, 1e-5 * nats);
}

constexpr std::string_view kNovel =
    "It is a truth universally acknowledged, that a single man in possession of a good fortune, "
    "must be in want of a wife. Émma said so.";

TEST(Scorer, WithALengthScoresEachPieceAsANewText) {
  const Model model = Model::load(bundled_model());
  const std::vector<Token> tokens = model.tokenizer().encode(kNovel);
  Context context;
  double nats = 0;
  for (std::size_t first = 0; first < tokens.size(); first += 20) {
    Scorer piece(model);
    piece.add(context, "");
    piece.add(context,
              std::span(tokens).subspan(first).first(std::min(20UL, tokens.size() - first)));
    nats += piece.total().nats;
  }
  Scorer scorer(model, {.length = 20});
  scorer.add(context, kNovel);
  EXPECT_EQ(scorer.total().scored_tokens, std::ssize(tokens));
  EXPECT_NEAR(scorer.total().nats, nats, 1e-12 * nats);
}

TEST(Scorer, GivesTheSameBitsHoweverATextIsCutAndOneBeginToken) {
  const Model model = Model::load(bundled_model());
  Context context;
  Scorer whole(model), bytewise(model), begun(model);
  whole.add(context, kNovel);
  for (const char& byte : kNovel) bytewise.add(context, {&byte, 1}, false);
  bytewise.add(context, "");
  begun.add(context, std::string("<|begin|>").append(kNovel));
  EXPECT_EQ(whole.total().bytes, std::ssize(kNovel));
  EXPECT_EQ(bytewise.total().nats, whole.total().nats);
  EXPECT_EQ(begun.total().nats, whole.total().nats);

  whole.clear_total();
  EXPECT_TRUE(std::isnan(whole.total().perplexity()));
  EXPECT_EQ(whole.stream().position(), bytewise.stream().position());
}

}  // namespace
}  // namespace retain::test
