// generate, score and tokenize.
#include <cmath>
#include <iterator>
#include <sstream>

#include "base/strings/utf8.hpp"
#include "retain/tokenizer.hpp"
#include "support/logits.hpp"

namespace retain::test {
namespace {

const std::string kTextWithCrlf =
    "Anne Elliot had been a very pretty girl,\r\nbut her bloom had vanished early. ";

std::string generate_30(std::vector<std::string> arguments, std::string_view input = "") {
  arguments.insert(arguments.begin(), {"generate", "-n", "30"});
  const Exit exit = run_retain(arguments, input);
  EXPECT_EQ(exit.status, 0);
  EXPECT_EQ(exit.errors, "");
  return exit.out;
}

TEST(GenerateCommand, GreedyTextIsTheLikeliestTokensWithoutThePrompt) {
  const Tokenizer tokenizer = Tokenizer::load(bundled_model());
  Context context;
  Stream stream(Model::load(bundled_model()));
  std::span<const float> logits =
      stream.feed(context, tokenizer.encode("<|begin|>" + kTextWithCrlf));
  std::string expected;
  for (int step = 0; step < 30; ++step) {
    const auto token = static_cast<Token>(std::ranges::max_element(logits) - logits.begin());
    expected += tokenizer.bytes(token);
    logits = stream.feed(context, {&token, 1});
  }
  EXPECT_EQ(generate_30({kTextWithCrlf, "--temperature", "0"}), expected);
  EXPECT_EQ(
      generate_30({"-", "--temperature", "0", "--feed", "3", "--threads", "3"}, kTextWithCrlf),
      expected);
  EXPECT_EQ(generate_30({kTextWithCrlf, "--top-k", "1", "--form", "recurrent"}), expected);
}

TEST(GenerateCommand, TheSeedDecidesTheText) {
  EXPECT_EQ(generate_30({"--seed", "7"}), generate_30({"--seed", "7"}));
  EXPECT_NE(generate_30({"--seed", "7"}), generate_30({"--seed", "8"}));
  EXPECT_EQ(generate_30({"-n", "0"}), "");
}

TEST(GenerateCommand, PrintsValidUtf8WhateverGoesInOrIsDrawn) {
  const std::string text =
      generate_30({"\xE6\xAD", "--raw", "--temperature", "1000", "--seed", "1", "-n", "300"});
  EXPECT_EQ(detail::valid_prefix(text), text.size());
  EXPECT_THAT(text, testing::HasSubstr("\uFFFD"));
}

TEST(GenerateCommand, StopsAtTheEndToken) {
  const ScratchFolder folder;
  const std::vector<std::string> nearly_uniform = {
      "--temperature",
      "1000",
      "--seed",
      "1",
      "-n",
      "-1",
      "--model",
      folder.copy_model(bundled_model(), {{"eos_token_id", {5, 0}}})};
  EXPECT_NE(generate_30(nearly_uniform), "");
}

TEST(GenerateCommand, RefusesWhatItCannotDo) {
  const ScratchFolder folder;
  EXPECT_TRUE(run_retain({"generate", "--model",
                          folder.copy_model(bundled_model(), {{"bos_token_id", nullptr}})})
                  .refused("needs a prompt"));
  EXPECT_TRUE(run_retain({"generate", "x", "--model", test_data() / "golden/models/fla_default"})
                  .refused("tokenizer.json"));
  EXPECT_TRUE(run_retain({"generate", "--top-p", "2"}).refused("--top-p must"));
  EXPECT_TRUE(run_retain({"generate", "--min-p", "2"}).refused("--min-p must"));
  EXPECT_TRUE(
      run_retain({"generate", "--repetition-window", "-1"}).refused("--repetition-window must"));
}

TEST(TokenizeCommand, PrintsTheIdsOfTheWholeText) {
  std::string text = "<|begin|>\xFF";
  while (text.size() < 30'000) text += kTextWithCrlf + "歪";
  std::istringstream printed(run_retain({"tokenize"}, text).out);
  EXPECT_EQ(std::vector<Token>(std::istream_iterator<Token>(printed), {}),
            Tokenizer::load(bundled_model()).encode(text));
}

TEST(ScoreCommand, GivesOneResultForAFileAPipeAndAnyFeed) {
  const ScratchFolder folder;
  write_file(folder / "text", kTextWithCrlf);
  const nlohmann::json score = run_retain({"score", folder / "text", "--json"}).json();
  std::string clean = kTextWithCrlf;
  std::erase(clean, '\r');
  EXPECT_EQ(score["bytes"], clean.size());
  EXPECT_EQ(score["tokens"], Tokenizer::load(bundled_model()).encode(clean).size());
  const double bits = std::log2(score["perplexity"].get<double>()) * score["tokens"].get<double>();
  EXPECT_NEAR(score["bits_per_byte"].get<double>(), bits / static_cast<double>(clean.size()),
              1e-12);
  EXPECT_LT(score["bits_per_byte"].get<double>(), 3);
  EXPECT_EQ(run_retain({"score", "-", "--json", "--feed", "1"}, kTextWithCrlf).json()["perplexity"],
            score["perplexity"]);
}

TEST(ScoreCommand, TakesEmptyTextAndRawBytes) {
  const nlohmann::json empty = run_retain({"score", "--json"}).json();
  EXPECT_EQ(empty["tokens"], 0);
  EXPECT_TRUE(empty["perplexity"].is_null());
  EXPECT_EQ(run_retain({"score", "--json", "--raw"}, "\xFF\xFE\xE6\xAD").json()["tokens"], 4);
  EXPECT_TRUE(run_retain({"score", "absent.txt"}).refused("absent.txt"));
}

TEST(ScoreCommand, WritesLogitsForIdsWithoutATokenizer) {
  const ScratchFolder folder;
  const fs::path model = test_data() / "golden/models/fla_default";
  const fs::path expected = model / "expected.safetensors";
  ASSERT_EQ(run_retain({"score", "--model", model, "--ids", expected, "--logits", folder / "out",
                        "--feed", "50"})
                .status,
            0);
  EXPECT_THAT(TensorFile::load(folder / "out").at("logits").dims, testing::ElementsAre(160, 100));
  EXPECT_LE(peak_error(expected_logits(folder / "out"), expected_logits(expected)),
            kLogitTolerance);

  write_tensors(
      {{}, {{"input_ids", tensor_of("I64", {1}, std::vector<Index>{Index{1} << 32})}}, {}},
      folder / "ids");
  EXPECT_TRUE(
      run_retain({"score", "--model", model, "--ids", folder / "ids"}).refused("4294967296"));
  EXPECT_TRUE(run_retain({"score", "--logits", folder / "out"}).refused("needs --ids"));
}

}  // namespace
}  // namespace retain::test
