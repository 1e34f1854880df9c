// apply, check, bench and inspect, and what all commands share.
#include "check/case.hpp"
#include "support/files.hpp"

namespace retain::test {
namespace {

using testing::HasSubstr;

std::string chunk_case() { return test_data() / "golden/ops/ret_fla_chunk_state.safetensors"; }

TEST(Program, AnswersHelpAndVersion) {
  EXPECT_THAT(run_retain({"--version"}).out, testing::StartsWith("retain 0."));
  const Exit help = run_retain({"bench", "op", "--help"});
  EXPECT_EQ(help.status, 0);
  EXPECT_THAT(help.out, HasSubstr("--key-dim"));
}

TEST(Program, RefusesBadUsageInOneLine) {
  EXPECT_TRUE(run_retain({}).refused("name a command"));
  EXPECT_TRUE(run_retain({"bench"}).refused("op"));
  EXPECT_TRUE(run_retain({"genrate"}).refused("genrate"));
  EXPECT_TRUE(run_retain({"apply", chunk_case()}).refused("--output"));
  EXPECT_TRUE(run_retain({"check", "--form", "serial"}).refused("parallel|chunkwise|recurrent"));
  EXPECT_TRUE(run_retain({"check", "--position", "-1"}).refused("--position"));
  EXPECT_TRUE(run_retain({"check", "--feed", "0"}).refused("--feed"));
  EXPECT_TRUE(run_retain({"check", "--heads", "4x"}).refused("--heads"));
  EXPECT_TRUE(run_retain({"check", "--log-decay", "0.1"}).refused("log_decay"));
  EXPECT_TRUE(run_retain({"check", "--tokens", "999999999999999999"}).refused("GB"));
  EXPECT_TRUE(run_retain({"check", chunk_case(), "--heads", "4"}).refused("its own shape"));
  EXPECT_TRUE(run_retain({"check", chunk_case(), "--scale-base", "1"}).refused("no effect"));
  EXPECT_TRUE(run_retain({"check", "--mask", "window"}).refused("always causal"));
  EXPECT_TRUE(run_retain({"check", "--op", "attention", "--mask", "window"}).refused("block"));
  EXPECT_TRUE(
      run_retain({"check", "--model", bundled_model(), "--heads", "2"}).refused("own shape"));
  EXPECT_TRUE(run_retain({"tokenize", "--backend", "cuda"}).refused("runs no model"));
  EXPECT_TRUE(
      run_retain({"inspect", "two\nlines\x1B[31m\xFF"}).refused(R"(two\x0Alines\x1B[31m\xFF)"));
}

TEST(Program, ReportsAFullDisk) {
  EXPECT_TRUE(run_retain({"inspect"}, "", "/dev/full").refused("No space left"));
  EXPECT_TRUE(run_retain({"apply", chunk_case(), "-o", "/dev/full"}).refused("No space left"));
}

TEST(ApplyCommand, WritesTheOutputAndTheFinalState) {
  const ScratchFolder folder;
  const TensorFile expected = TensorFile::load(chunk_case());
  for (const char* form : {"parallel", "chunkwise", "recurrent"}) {
    const Exit exit = run_retain({"apply", chunk_case(), "-o", folder / "out", "--form", form,
                                  "--feed", "10", "--threads", "2"});
    ASSERT_EQ(exit.status, 0) << exit.errors;
    EXPECT_EQ(exit.out + exit.errors, "");
    const TensorFile result = TensorFile::load(folder / "out");
    ASSERT_EQ(result.at("output").dims, expected.at("expected").dims);
    ASSERT_EQ(result.at("final_state").dims, expected.at("expected_state").dims);
    EXPECT_LE(peak_error(result.at("output").floats(), expected.at("expected").floats()), 2e-5);
    EXPECT_LE(peak_error(result.at("final_state").floats(), expected.at("expected_state").floats()),
              2e-5);
  }
}

TEST(ApplyCommand, WritesToStandardOutputForADash) {
  const ScratchFolder folder;
  ASSERT_EQ(run_retain({"apply", chunk_case(), "-o", folder / "out"}).status, 0);
  EXPECT_EQ(run_retain({"apply", chunk_case(), "-o", "-"}).out, read_file(folder / "out"));
}

TEST(ApplyCommand, FlagsOverrideTheFileAndCheckJudgesTheResult) {
  const ScratchFolder folder;
  const std::string out = folder / "out";
  const auto with_flags = [](std::vector<std::string> arguments) {
    arguments.insert(arguments.end(), {"--theta", "0.3", "--log-decay", "-inf", "--position",
                                       "4611686018427387904"});
    return run_retain(arguments);
  };
  ASSERT_EQ(with_flags({"apply", chunk_case(), "-o", out}).status, 0);
  EXPECT_EQ(with_flags({"check", chunk_case(), "--expected", out, "--expected-state", out}).status,
            0);
  EXPECT_EQ(run_retain({"check", chunk_case(), "--expected", out}).status, 1);
}

TEST(ApplyCommand, LosesNeitherItsInputNorAnEarlierOutput) {
  const ScratchFolder folder;
  write_file(folder / "case", read_file(chunk_case()));
  ASSERT_EQ(run_retain({"apply", folder / "case", "-o", folder / "out"}).status, 0);
  const std::string earlier = read_file(folder / "out");
  EXPECT_TRUE(
      run_retain({"apply", folder / "case", "-o", folder / "./case"}).refused("is the input"));
  EXPECT_TRUE(run_retain({"apply", folder / "case", "-o", folder / "out", "--rotary-dim", "3"})
                  .refused("rotary_dim"));
  EXPECT_TRUE(
      run_retain({"apply", folder / "case", "-o", folder / "absent/out"}).refused("absent/out"));
  EXPECT_EQ(read_file(folder / "case"), read_file(chunk_case()));
  EXPECT_EQ(read_file(folder / "out"), earlier);
}

TEST(ApplyCommand, RunsAttentionWithEitherOrderOfAxes) {
  const ScratchFolder folder;
  TensorFile file = TensorFile::load(test_data() / "golden/ops/attn_lex_blockwise.safetensors");
  for (const char* axes : {"bhtd", "bthd"}) {
    write_tensors(file, folder / "case");
    ASSERT_EQ(
        run_retain({"apply", folder / "case", "-o", folder / "out", "--feed", "1", "--axes", axes})
            .status,
        0);
    const TensorFile result = TensorFile::load(folder / "out");
    ASSERT_EQ(result.tensors.size(), 1U);
    ASSERT_EQ(result.at("output").dims, file.at("expected").dims);
    EXPECT_LE(peak_error(result.at("output").floats(), file.at("expected").floats()), 2e-5);
    for (const char* name : {"q", "k", "v", "expected"}) {
      file.tensors[name] = detail::swap_middle_axes(file.at(name));
    }
  }
}

TEST(CheckCommand, ReportsEachCheckAsJson) {
  const Exit exit =
      run_retain({"check", "--json", "--tokens", "70", "--dtype", "f16", "--kv-heads", "2"});
  EXPECT_EQ(exit.status, 0);
  const nlohmann::json report = exit.json();
  EXPECT_EQ(report["passed"], true);
  EXPECT_FALSE(report.contains("diagnosis"));
  EXPECT_GT(report["measurements"][0]["value"].get<double>(), 1);
  std::vector<std::string> passed;
  for (const nlohmann::json& check : report["checks"]) {
    if (check["status"] == "skip") continue;
    EXPECT_EQ(check["status"], "pass") << check["name"];
    EXPECT_LE(check["error"].get<double>(), check["tolerance"].get<double>());
    passed.push_back(check["name"]);
  }
  EXPECT_THAT(passed, testing::IsSupersetOf({"parallel.state", "forms.handover", "softmax.scores",
                                             "softmax.restored", "softmax.first_order"}));
}

TEST(CheckCommand, DrawsGatesAndSharedQueries) {
  const Exit drawn = run_retain({"check", "--gate", "channel", "--delta-rule", "--qk-heads", "2",
                                 "--tokens", "20", "--key-dim", "8", "--backend", "cpu"});
  EXPECT_EQ(drawn.status, 0);
  EXPECT_THAT(drawn.out, HasSubstr("a gate for each channel, the delta rule, q and k in 2 groups"));
  EXPECT_TRUE(run_retain({"check", "--qk-heads", "3"}).refused("must divide"));
  EXPECT_TRUE(run_retain({"bench", "op", "--beta", "3"}).refused("from 0 to 2"));
  EXPECT_TRUE(run_retain({"check", chunk_case(), "--gate", "head"}).refused("its own shape"));
}

TEST(CheckCommand, ExitsWithOneAndADiagnosisOnAFailure) {
  const Exit exit = run_retain({"check", chunk_case(), "--scale", "1"});
  EXPECT_EQ(exit.status, 1);
  EXPECT_THAT(exit.out, testing::ContainsRegex("\n1 of [0-9]+ checks failed"));
  EXPECT_THAT(exit.out, HasSubstr("Cause: scale. Its scale is 0.25, where the case has 1"));
  EXPECT_THAT(exit.out, testing::Not(HasSubstr("\x1B")));
  const nlohmann::json report =
      run_retain({"check", chunk_case(), "--scale", "1", "--json"}).json();
  EXPECT_EQ(report["passed"], false);
  EXPECT_EQ(report["diagnosis"]["cause"], "scale");
  EXPECT_EQ(report["diagnosis"]["first"],
            nlohmann::json({{"stream", 0}, {"head", 0}, {"token", 0}}));
}

TEST(CheckCommand, WritesPicturesInWhichAFileNameStaysText) {
  const ScratchFolder folder;
  const std::string path = folder / "<img src=x onerror=\"a('&')\">\xFF";
  write_file(path, read_file(chunk_case()));
  ASSERT_EQ(run_retain({"check", path, "--report", folder / "r", "--plot", folder / "p"}).status,
            0);
  const std::string page = read_file(folder / "r");
  EXPECT_THAT(page, HasSubstr(R"(&#60;img src=x onerror=&#34;a(&#39;&#38;&#39;)&#34;&#62;\xFF)"));
  EXPECT_THAT(page,
              testing::Not(testing::ContainsRegex("<img|<script|href=|[ML ]-?(nan|inf)[ ML]")));
  EXPECT_THAT(page, HasSubstr("float16 is infinite from token 4,533"));
  EXPECT_THAT(read_file(folder / "p"), HasSubstr("float32 is infinite from token 36,261"));
  EXPECT_TRUE(run_retain({"check", path, "--report", path}).refused("lose"));
  EXPECT_EQ(read_file(path), read_file(chunk_case()));
}

TEST(CheckCommand, ChecksAModelOnText) {
  const Exit exit =
      run_retain({"check", "--model", bundled_model(), "--text", "-", "--tokens", "9"},
                 "It is a truth universally acknowledged, that a single man");
  EXPECT_EQ(exit.status, 0) << exit.errors;
  EXPECT_THAT(exit.out,
              testing::AllOf(HasSubstr("9 tokens"), HasSubstr("pass  layer.3.chunkwise")));
}

TEST(ResolutionCommand, WorksFromTheTablesOrFromACase) {
  const ScratchFolder folder;
  const nlohmann::json tables = run_retain({"resolution", "--json", "--plot", folder / "p"}).json();
  EXPECT_NEAR(tables["resolution"]["rope"].get<double>(), 0.4116, 5e-5);
  EXPECT_NEAR(tables["resolution"]["xpos"].get<double>(), 0.4207, 5e-5);
  EXPECT_GT(tables["blockwise_resolution"]["alibi"].get<double>(), 0);
  EXPECT_THAT(read_file(folder / "p"), testing::StartsWith("<svg xmlns="));

  TensorFile file = TensorFile::load(chunk_case());
  file.tensors = {{"q", file.at("q")}, {"k", file.at("k")}};
  write_tensors(file, folder / "case");
  const nlohmann::json measured = run_retain({"resolution", folder / "case", "--json"}).json();
  EXPECT_EQ(measured["curves"]["xpos"]["score"].size(), file.at("q").dims[2]);
  EXPECT_TRUE(
      run_retain({"resolution", folder / "case", "--length", "9999"}).refused("the case has"));
  EXPECT_TRUE(run_retain({"resolution", "--key-dim", "7"}).refused("even"));
  EXPECT_TRUE(run_retain({"resolution", "--length", "99999999999"}).refused("at most"));
}

TEST(BenchCommand, ReportsASpeed) {
  const Exit exit = run_retain({"bench", "op", "--streams", "2", "--heads", "2", "--tokens", "1",
                                "--key-dim", "8", "--value-dim", "8", "--json"});
  EXPECT_GT(exit.json()["tokens_per_second"].get<double>(), 0);
}

TEST(InspectCommand, DescribesTheMachineAModelAndATensorFile) {
  EXPECT_THAT(run_retain({"inspect"}).out,
              testing::ContainsRegex(std::string(Context().code_path()) + " +in use"));
  EXPECT_THAT(run_retain({"inspect", bundled_model()}).out,
              testing::AllOf(HasSubstr("1,246,592"), HasSubstr("per pair")));
  EXPECT_THAT(run_retain({"inspect", test_data() / "golden/models/fla_default"}).out,
              HasSubstr("per head"));
  EXPECT_THAT(run_retain({"inspect", chunk_case()}).out,
              testing::ContainsRegex("initial_state +F32 +.2, 2, 16, 8."));
}

}  // namespace
}  // namespace retain::test
