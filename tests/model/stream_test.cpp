#include <cmath>
#include <set>

#include "stream/scorer.hpp"
#include "support/logits.hpp"

namespace retain::test {
namespace {

using Logits = PathTest;
RETAIN_IN_EVERY_FORM(Logits);
using ModelStream = PathTest;
RETAIN_ON_EVERY_PATH(ModelStream);

fs::path pytorch_results() { return test_data() / "austen_logits.safetensors"; }

TEST_P(Logits, OfTheBundledModelMatchPyTorch) {
  const Floats logits =
      logits_of(context, Model::load(bundled_model()), input_ids(pytorch_results()), form());
  EXPECT_LE(peak_error(logits, expected_logits(pytorch_results())), kLogitTolerance);
}

TEST_P(Logits, OfEachGoldenCheckpointMatchOrItIsRefused) {
  const std::set<std::string> unsupported = {"fla_conv_layers", "fla_hybrid_attention"};
  std::set<std::string> matched;
  for (const fs::path& folder : fs::directory_iterator(golden() / "models")) {
    const std::string name = folder.filename();
    if (!name.starts_with("fla_") || unsupported.contains(name)) {
      EXPECT_TRUE(refuses([&] { Model::load(folder); }, "supported")) << name;
      continue;
    }
    const fs::path expected = folder / "expected.safetensors";
    const Floats logits = logits_of(context, Model::load(folder), input_ids(expected), form());
    EXPECT_LE(peak_error(logits, expected_logits(expected)), kLogitTolerance) << name;
    matched.insert(name);
  }
  EXPECT_THAT(matched, testing::Contains("fla_default"));
}

TEST_P(ModelStream, GivesTheSameBitsHoweverItIsFedOrThreaded) {
  const Model model = Model::load(bundled_model());
  const auto vocabulary = static_cast<std::size_t>(model.info().vocabulary);
  std::vector<Token> tokens(230);  // More than one piece.
  for (std::size_t t = 0; t < tokens.size(); ++t) {
    tokens[t] = static_cast<Token>(t * 37 % vocabulary);
  }
  const Floats whole = logits_of(context, model, tokens);

  Context threaded = make_context(3);
  for (const std::size_t piece : {1, 23, 230}) {
    Stream stream(model);
    for (std::size_t first = 0; first < tokens.size(); first += piece) {
      const std::span<const float> logits =
          stream.feed(threaded, std::span(tokens).subspan(first, piece));
      ASSERT_TRUE(same_bits(
          logits, std::span(whole).subspan((first + piece - 1) * vocabulary, vocabulary)));
    }
    EXPECT_EQ(stream.position(), tokens.size());
    EXPECT_EQ(stream.state_bytes(), Stream(model).state_bytes());
  }
}

TEST(Stream, ForksResetsAndSurvivesABadCall) {
  Context context;
  Stream stream(Model::load(bundled_model()));
  const auto feed = [&](Stream& target, const std::vector<Token>& tokens) {
    const std::span<const float> logits = target.feed(context, tokens);
    return Floats(logits.begin(), logits.end());
  };
  EXPECT_TRUE(feed(stream, {}).empty());
  const Floats first = feed(stream, {5, 6, 7});
  Stream fork = stream;

  Floats too_small(10);
  EXPECT_TRUE(refuses([&] { feed(stream, {8, 1024}); }, "token 1024"));
  EXPECT_TRUE(refuses([&] { feed(stream, {-1}); }, "token -1"));
  EXPECT_TRUE(
      refuses([&] { stream.feed(context, std::vector<Token>{8}, too_small); }, "[1, 1024]"));
  EXPECT_TRUE(same_bits(feed(stream, {}), first));
  EXPECT_TRUE(same_bits(feed(stream, {9}), feed(fork, {9})));
  stream.reset();
  EXPECT_TRUE(same_bits(feed(stream, {5, 6, 7}), first));
}

TEST(Scorer, AddsUpTheSurpriseOfPyTorchsLogits) {
  const std::vector<Token> tokens = input_ids(pytorch_results());
  const Floats logits = expected_logits(pytorch_results());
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
  detail::Scorer scorer(context, stream, static_cast<Index>(vocabulary));
  scorer.add(std::span(tokens).first(30));
  scorer.add(std::span(tokens).subspan(30));
  EXPECT_EQ(scorer.scored_tokens(), std::ssize(tokens) - 1);
  EXPECT_NEAR(scorer.nats(), nats, 1e-5 * nats);
}

}  // namespace
}  // namespace retain::test
