// The commands on a model with softmax attention.
#include "formats/state/envelope.hpp"
#include "retain/state_file.hpp"
#include "support/logits.hpp"

namespace retain::test {
namespace {

using testing::HasSubstr;
using Words = std::vector<std::string>;

const std::string kAttendedText =
    "Sir Walter Elliot, of Kellynch Hall, in Somersetshire, was a man who,\n"
    "for his own amusement, never took up any book but the Baronetage.";

/// The bundled model, with a softmax put into its last layer.
class HybridCommands : public testing::Test {
 protected:
  HybridCommands() {
    model.copy_model(bundled_model(), nlohmann::json::parse(R"({
      "format_version": 2, "layer_groups": [{"layers": [3], "mixer": "attention"}]})"));
  }

  Exit run(Words arguments, const Words& more = {}, std::string_view input = kAttendedText) const {
    arguments.insert(arguments.end(), more.begin(), more.end());
    arguments.insert(arguments.end(), {"--model", model.path()});
    return run_retain(arguments, input);
  }
  double perplexity(const Words& flags) const {
    return run({"score", "--json"}, flags).json()["perplexity"];
  }

  const ScratchFolder model;
  const ScratchFolder folder;
  const std::string state = folder / "state";
  const Words blocks = {"--mask", "blockwise", "--block", "4"};
};

TEST_F(HybridCommands, ChooseTheMask) {
  const double causal = perplexity({});
  EXPECT_EQ(perplexity({"--mask", "causal"}), causal);
  EXPECT_EQ(perplexity({"--mask", "blockwise", "--block", "100"}), causal);
  EXPECT_NE(perplexity(blocks), causal);
  EXPECT_NE(perplexity({"--mask", "window", "--block", "4"}), perplexity(blocks));
  EXPECT_EQ(run({"check", "--tokens", "20", "--form", "chunkwise"}, blocks).status, 0);

  EXPECT_TRUE(run({"score", "--mask", "blockwise"}).refused("needs --block"));
  EXPECT_TRUE(run({"score", "--block", "4"}).refused("needs --mask"));
  EXPECT_TRUE(run({"score", "--mask", "causal", "--block", "4"}).refused("does not go with"));
  EXPECT_TRUE(run_retain({"score", "--mask", "window", "--block", "4"}).refused("all retention"));
}

TEST_F(HybridCommands, KeepTokensBesideAWindow) {
  const Words window = {"--mask=window", "--block=6"};
  const auto keeping = [&](const std::string& keep) { return Words{window[0], window[1], keep}; };
  EXPECT_EQ(perplexity(window), perplexity(keeping("--keep=4")));
  EXPECT_NE(perplexity(window), perplexity(keeping("--keep=0")));
  EXPECT_EQ(perplexity(keeping("--keep=100")), perplexity({}));
  EXPECT_THAT(run({"inspect"}, window).out, HasSubstr("a window of 6 and 4 kept tokens"));
  const Exit checked = run({"check", "--tokens", "20", "--form", "chunkwise"}, keeping("--keep=2"));
  EXPECT_EQ(checked.status, 0);
  EXPECT_THAT(checked.out, HasSubstr("mask.kept_closes_up"));

  const Words start = {"generate", "It is a truth", "--seed=5", window[0], window[1], "--keep=1"};
  const std::string first = run(start, {"-n", "13", "--save-state", state}).out;
  const Words resume = {"generate", "--load-state", state, "-n", "17"};
  EXPECT_EQ(first + run(resume).out, run(start, {"-n", "30"}).out);
  EXPECT_TRUE(
      run(resume, keeping("--keep=2")).refused("was saved with a window of 6 and 1 kept token,"));
  EXPECT_THAT(run_retain({"inspect", state}).out, HasSubstr("a window of 6 and 1 kept token"));

  EXPECT_TRUE(run({"score", "--keep=4"}).refused("go with a window"));
  EXPECT_TRUE(run({"score", "--keep=4"}, blocks).refused("go with a window"));
  EXPECT_TRUE(run({"score", "--keep=-1"}, window).refused("--keep"));
  EXPECT_TRUE(run_retain({"check", "--keep=4"}).refused("keep needs op to be attention"));
}

TEST_F(HybridCommands, SayWhetherAStreamGrows) {
  const std::string causal = run({"inspect"}).out;
  EXPECT_THAT(causal, HasSubstr("softmax attention with xPos, and the causal mask, in layer 3"));
  EXPECT_THAT(causal, HasSubstr("retention, in layers 0, 1, 2"));
  EXPECT_THAT(causal,
              testing::ContainsRegex("grows: .* 1,536 bytes for each token, to a limit of"));
  EXPECT_THAT(run({"inspect"}, blocks).out, HasSubstr("at any length"));
}

TEST_F(HybridCommands, GoOnFromAStateWithItsMask) {
  const Words start = {"generate", "It is a truth", "--seed", "5", "--mask=blockwise", "--block=4"};
  const std::string first = run(start, {"-n", "13", "--save-state", state}).out;
  const Words resume = {"generate", "--load-state", state, "-n", "17"};
  EXPECT_EQ(first + run(resume).out, run(start, {"-n", "30"}).out);
  EXPECT_TRUE(run(resume, {"--mask", "causal"}).refused("was saved with blocks of 4"));
  EXPECT_THAT(run_retain({"inspect", state}).out, HasSubstr("attention with blocks of 4"));

  const Spec spec = Spec::xpos({.heads = 1, .key_dim = 2, .value_dim = 2});
  save_state(Cache(Attention(spec, {Mask::window, 3})), state);
  EXPECT_THAT(run_retain({"inspect", state}).out, HasSubstr("attention with a window of 3"));
}

TEST_F(HybridCommands, StopAtTheTokenLimitAndLoseNothing) {
  EXPECT_TRUE(run({"score", "--token-limit", "20"}).refused("token limit is 20"));
  EXPECT_EQ(perplexity({"--token-limit", "20", "--length", "19"}), perplexity({"--length", "19"}));

  const Words start = {"generate", "--seed", "5"};
  const Exit full = run(start, {"-n", "-1", "--token-limit", "20", "--save-state", state});
  EXPECT_EQ(full.status, 2);
  EXPECT_THAT(full.errors, HasSubstr("token limit of 20"));
  EXPECT_EQ(full.out + run({"generate", "--load-state", state, "-n", "11"}).out,
            run(start, {"-n", "30"}).out);

  const Exit turns = run(start, {"-i", "-n", "3", "--token-limit", "20", "--save-state", state},
                         "\n" + kAttendedText);
  EXPECT_THAT(turns.errors, HasSubstr("the state is saved"));
  EXPECT_EQ(detail::StateReader(state).number<std::uint64_t>("position"), 4U);

  const std::string before = read_file(state);
  for (const Words& prompt : {Words{kAttendedText}, Words{kAttendedText, "-i"}}) {
    EXPECT_TRUE(run({"generate", "--token-limit", "20", "--save-state", state}, prompt)
                    .refused("token limit is 20"));
    EXPECT_EQ(read_file(state), before);
  }
}

TEST_F(HybridCommands, ConvertWithAMask) {
  for (const auto& [weights, share] : {std::pair{"f32", 0.0}, {"q8", 0.05}, {"q4", 0.3}}) {
    ASSERT_EQ(run({"convert", "-o", folder / weights, "--weights", weights}, blocks).status, 0);
    const Exit score = run_retain({"score", "--json", "--model", folder / weights}, kAttendedText);
    EXPECT_NEAR(score.json()["perplexity"], perplexity(blocks), share * perplexity(blocks));
    EXPECT_THAT(run_retain({"inspect", folder / weights}).out, HasSubstr("blocks of 4"));
  }
}

TEST_F(HybridCommands, ConvertWithKeptTokens) {
  for (const Words& flags : {Words{"--mask=window", "--block=6"},
                             {"--mask=window", "--block=6", "--keep=0"},
                             {"--mask=window", "--block=6", "--keep=9"}}) {
    ASSERT_EQ(run({"convert", "-o", folder / "kept", "--weights=f32"}, flags).status, 0);
    const Exit score = run_retain({"score", "--json", "--model", folder / "kept"}, kAttendedText);
    EXPECT_EQ(score.json()["perplexity"], perplexity(flags)) << flags.back();
  }
}

TEST_F(HybridCommands, GoOnPastTheTrainedLength) {
  const double windowed = perplexity({"--mask=window", "--block=16"});
  const double causal = perplexity({});
  nlohmann::json config = nlohmann::json::parse(read_file(model / "config.json"));
  config.merge_patch({{"format_version", 3}, {"trained_length", 20}});
  write_file(model / "config.json", config.dump());
  EXPECT_EQ(perplexity({}), windowed);
  EXPECT_EQ(perplexity({"--mask=causal"}), causal);
  EXPECT_THAT(run({"inspect"}).out, HasSubstr("go on with a window of 16 and 4 kept tokens"));
  const Exit checked = run({"check", "--tokens=30", "--form=chunkwise"});
  EXPECT_EQ(checked.status, 0);
  EXPECT_THAT(checked.out, HasSubstr("mask.kept_closes_up"));

  const Words convert = {"convert", "-o", folder / "file", "--weights=f32"};
  EXPECT_TRUE(run(convert, {"--keep=2"}).refused("only beside a window"));
  for (const auto& [flags, expected] :
       {std::pair{Words{}, windowed}, {{"--mask=causal"}, causal}}) {
    ASSERT_EQ(run(convert, flags).status, 0);
    const Exit score = run_retain({"score", "--json", "--model", folder / "file"}, kAttendedText);
    EXPECT_EQ(score.json()["perplexity"], expected);
  }
}

TEST_F(HybridCommands, MeasureResolutionByLayer) {
  const Words measure = {"resolution", "-", "--length", "12", "--sequences", "3"};
  const nlohmann::json result = run(measure, {"--json", "--mask=blockwise", "--block=4"}).json();
  EXPECT_EQ(result["sequences"], 3);
  ASSERT_EQ(result["layers"].size(), 4U);
  double sum = 0;
  for (const nlohmann::json& layer : result["layers"]) sum += layer["resolution"].get<double>();
  EXPECT_NEAR(result["resolution"], sum / 4, 1e-12);
  EXPECT_TRUE(result["layers"][3]["score"][7].is_number());
  EXPECT_TRUE(result["layers"][3]["score"][8].is_null());
  EXPECT_TRUE(result["layers"][2]["score"][11].is_number());

  EXPECT_THAT(run(measure, {"--plot", folder / "plot.svg"}).out, HasSubstr("mean"));
  EXPECT_THAT(read_file(folder / "plot.svg"), HasSubstr("layer 3"));
  EXPECT_TRUE(run({"resolution"}).refused("needs a text"));
  EXPECT_TRUE(run(measure, {}, "Hi").refused("one sequence needs 11"));
  EXPECT_TRUE(run(measure, {"--scale", "1"}).refused("its own shape and tables"));
}

}  // namespace
}  // namespace retain::test
