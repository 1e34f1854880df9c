#include "support/files.hpp"

namespace retain::test {
namespace {

const std::string kText =
    "Sir Walter Elliot, of Kellynch Hall, in Somersetshire, was a man who,\n"
    "for his own amusement, never took up any book but the Baronetage.";

Exit convert(const fs::path& source, const fs::path& output, const std::string& weights = "q4") {
  return run_retain(
      {"convert", "--model", source, "-o", output, "--weights", weights, "--no-calibration"});
}

double perplexity(const fs::path& model) {
  // Long enough to outweigh the first tokens, where the heads' norms magnify any rounding.
  std::string text;
  for (int i = 0; i < 20; ++i) text += kText + "\n";
  return run_retain({"score", "-", "--json", "--model", model}, text).json()["perplexity"];
}

TEST(ConvertCommand, WritesAFileThatNeedsNothingElse) {
  const ScratchFolder folder;
  {
    const ScratchFolder source;
    for (const std::string weights : {"f32", "bf16", "q8", "q4"}) {
      const Exit exit = convert(source.copy_model(bundled_model()), folder / weights, weights);
      ASSERT_EQ(exit.status, 0) << exit.errors;
      EXPECT_EQ(exit.out + exit.errors, "");
    }
  }
  const double original = perplexity(bundled_model());
  EXPECT_EQ(perplexity(folder / "f32"), original);
  EXPECT_EQ(perplexity(folder / "bf16"), original);
  EXPECT_NEAR(perplexity(folder / "q8"), original, 0.02 * original);
  EXPECT_NEAR(perplexity(folder / "q4"), original, 0.15 * original);
  EXPECT_NE(run_retain({"generate", "It was", "-n", "5", "--model", folder / "q4"}).out, "");

  ASSERT_EQ(convert(folder / "q4", folder / "again").status, 0);
  EXPECT_TRUE(read_file(folder / "again") == read_file(folder / "q4"));
  EXPECT_TRUE(convert(folder / "q4", "-").out == read_file(folder / "q4"));
}

TEST(ConvertCommand, CalibratesByDefaultAndSaysWhatThatCostBesideTheFile) {
  const ScratchFolder folder;
  const Exit exit = run_retain({"convert", "--model", chat_model(), "--weights=q4", "-o", "-"});
  ASSERT_EQ(exit.status, 0) << exit.errors;
  EXPECT_THAT(exit.errors, testing::MatchesRegex("Wrote .* KL divergence .* in perplexity.\n"));
  write_file(folder / "calibrated", exit.out);
  EXPECT_EQ(run_retain({"inspect", folder / "calibrated"}).status, 0);
  EXPECT_TRUE(convert(chat_model(), "-").out != exit.out);
}

TEST(ConvertCommand, NeverReplacesItsSource) {
  const ScratchFolder folder;
  const ScratchFolder elsewhere;
  folder.copy_model(bundled_model());
  fs::create_symlink(folder / "model.safetensors", elsewhere / "link");
  EXPECT_TRUE(convert(folder.path(), folder / "model.safetensors").refused("input"));
  EXPECT_TRUE(convert(folder.path(), folder / "tokenizer.json").refused("input"));
  EXPECT_TRUE(convert(folder.path(), elsewhere / "link").refused("is the input"));
  EXPECT_EQ(convert(folder.path(), folder / "small.safetensors", "q8").status, 0);
  EXPECT_EQ(convert(folder.path(), folder / "small.safetensors", "q4").status, 0);
  EXPECT_TRUE(convert(folder / "small.safetensors", folder / "small.safetensors").refused("input"));
  EXPECT_EQ(perplexity(folder.path()), perplexity(bundled_model()));
}

TEST(ConvertCommand, NeverShadowsItsSource) {
  const ScratchFolder folder;
  const ScratchFolder elsewhere;
  folder.copy_model(test_data() / "golden/models/fla_bf16_sharded");
  for (const char* name :
       {"model.safetensors", "pytorch_model.bin", "model.pt.index.json", "q.pt", "q.ckpt",
        "tokenizer.model", "tokenizer_config.json", "generation_config.json", "vocab.json"}) {
    EXPECT_TRUE(convert(folder.path(), folder / name).refused("a part of the input")) << name;
  }
  EXPECT_EQ(convert(folder.path(), elsewhere / "model.safetensors").status, 0);
}

TEST(ConvertCommand, RefusesADamagedFileAsEveryCommandDoes) {
  const ScratchFolder folder;
  const fs::path file = folder / "model.safetensors";
  ASSERT_EQ(convert(bundled_model(), file, "bf16").status, 0);
  EXPECT_THAT(run_retain({"inspect", folder.path()}).out, testing::HasSubstr("checksum matches"));
  std::string bytes = read_file(file);
  write_file(file, bytes.replace(bytes.size() / 2, 4096, 4096, '\0'));
  EXPECT_TRUE(convert(file, folder / "out").refused("checksum does not match"));
  EXPECT_TRUE(run_retain({"inspect", file}).refused("checksum does not match"));
  EXPECT_TRUE(run_retain({"generate", "--model", file}).refused("checksum does not match"));
}

TEST(ConvertCommand, LeavesOutOnlyATokenizerThatIsAbsentOrUnwanted) {
  const ScratchFolder folder;
  const fs::path output = folder / "out";
  write_file(folder.copy_model(bundled_model()) / "tokenizer.json", "{");
  EXPECT_TRUE(convert(folder.path(), output).refused("--no-tokenizer"));
  EXPECT_FALSE(fs::exists(output));
  EXPECT_EQ(run_retain({"convert", "--model", folder.path(), "-o", output, "--weights", "q8",
                        "--no-tokenizer"})
                .status,
            0);
  fs::rename(folder / "tokenizer.json", folder / "vocab.json");
  EXPECT_TRUE(convert(folder.path(), output).refused("--no-tokenizer"));
  fs::remove(folder / "vocab.json");
  EXPECT_EQ(convert(folder.path(), output).status, 0);
  EXPECT_TRUE(
      run_retain({"generate", "It", "--model", output}).refused("converted without a tokenizer"));
}

TEST(ConvertCommand, NamesWhatIsWrong) {
  const ScratchFolder folder;
  EXPECT_TRUE(run_retain({"convert", "-o", folder / "out"}).refused("--weights"));
  EXPECT_TRUE(convert(bundled_model(), folder / "out", "q5").refused("f32|bf16|q8|q4"));
  EXPECT_TRUE(convert(bundled_model(), folder / "absent/out").refused("cannot write"));
  EXPECT_TRUE(convert(bundled_model(), "/dev/full").refused("No space"));
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST(BenchModelCommand, CountsTheWeightsAndStatesThatAStepReads) {
  constexpr Index kLayerWeights = Index{4} * 128 * (128 + 128 + 3 * 256 + 3 * 384);
  constexpr Index kHeadWeights = Index{1024} * 128;
  constexpr Index kStateBytes = Index{4} * 4 * 32 * 64 * 4;
  const nlohmann::json result =
      run_retain({"bench", "model", "--json", "--weights", "q4", "--depth", "5", "--prompt-tokens",
                  "8", "--steps", "1", "--streams", "3", "--threads", "1"})
          .json();
  EXPECT_EQ(result["bytes_per_token"],
            (kLayerWeights * 9 + kHeadWeights * 17) / 16 + 3 * kStateBytes);
  EXPECT_GT(result["prefill_tokens_per_second"], 0);
  EXPECT_GT(result["decode_tokens_per_second"], 0);
  EXPECT_GT(result["decode_tokens_per_second_without_depth"], 0);
  EXPECT_GE(result["slowest_step_seconds"], result["median_step_seconds"]);
  EXPECT_TRUE(
      run_retain({"bench", "model", "--shape", "retnet-1.3b", "--model", "x"}).refused("not both"));
}

}  // namespace
}  // namespace retain::test
