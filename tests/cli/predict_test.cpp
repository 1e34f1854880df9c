#include <gmock/gmock.h>

#include <csignal>

#include "cli/process.hpp"
#include "formats/tensor_files.hpp"
#include "runtime/frame_model.hpp"

namespace retain::test {
namespace {

class Predict : public testing::Test {
 protected:
  Predict() {
    Context context;
    Stream stream(Model::load(frame_model()));
    expected = predicted(context, stream, frames);
  }

  static std::string raw(std::span<const float> numbers) {
    return {reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes()};
  }
  static Exit predict(std::vector<std::string> arguments, std::string_view input = "") {
    arguments.insert(arguments.begin(), {"predict", "--model", frame_model()});
    return run_retain(arguments, input);
  }
  std::string file_of(const Tensor& tensor) const {
    TensorFile file;
    file.tensors["x"] = tensor;
    write_tensors(file, folder / "x.safetensors");
    return folder / "x.safetensors";
  }
  testing::AssertionResult wrote_all() const {
    const Tensor written = detail::load_tensors(out).at("out");
    if (written.dims != detail::Dims{210, kOutputDim}) return testing::AssertionFailure();
    return same_bits(written.floats(), expected);
  }

  ScratchFolder folder;
  std::string out = folder / "out.npy";
  std::string state = folder / "state";
  std::string source = test_data() / "frames/expected.safetensors";
  Floats frames = recorded("frames");
  Floats expected;
};

TEST_F(Predict, GoesFromAFileOrAPipeToEither) {
  EXPECT_EQ(predict({source, "-o", out}).status, 0);
  EXPECT_TRUE(wrote_all());
  EXPECT_EQ(predict({"-", "-o", out, "--feed", "7"}, raw(frames)).status, 0);
  EXPECT_TRUE(wrote_all());
  EXPECT_EQ(predict({source, "-o", "-", "--feed", "1"}).out, raw(expected));
  EXPECT_EQ(predict({"-", "-o", "-"}, raw(frames)).out, raw(expected));
  EXPECT_EQ(predict({"-", "-o", out}).status, 0);
  EXPECT_EQ(detail::load_tensors(out).at("out").dims, (detail::Dims{0, kOutputDim}));
}

TEST_F(Predict, AnswersEachFrameAsItArrivesAndSavesOnCtrlC) {
  Process process({"predict", "--model", frame_model(), "-", "-o", "-", "--save-state", state},
                  Process::Link::pipes);
  const std::string in = raw(frames);
  const std::string answers = raw(expected);
  for (std::size_t frame = 0; frame < 2; ++frame) {
    process.type(in.substr(frame * 20, 7));
    process.wait_until_idle();
    process.type(in.substr(frame * 20 + 7, 13));
    EXPECT_EQ(process.read_until(answers.substr(frame * 12, 12)).size(), 12);
  }
  process.signal(SIGINT);
  EXPECT_EQ(process.wait(), 0);
  EXPECT_EQ(predict({"-", "-o", "-", "--load-state", state}, in.substr(40)).out,
            answers.substr(24));
}

TEST_F(Predict, StopsAtABadFrameAndLeavesItsFilesAsTheyWere) {
  ASSERT_EQ(predict({source, "-o", out, "--save-state", state}).status, 0);
  const std::string saved = read_file(state);
  const std::vector<std::string> resumed = {"-",   "-o",           out,  "--load-state",
                                            state, "--save-state", state};
  EXPECT_TRUE(predict(resumed, raw(frames) + "abc").refused("ends 3 bytes into a frame"));
  EXPECT_TRUE(predict(resumed, read_file(out)).refused("is a tensor file"));
  EXPECT_TRUE(predict(resumed, read_file(source)).refused("is a tensor file"));
  frames[200 * kInputDim + 1] = std::nanf("");
  EXPECT_TRUE(predict(resumed, raw(frames)).refused("frame 200: feature 1 of the frame is NaN"));
  EXPECT_TRUE(wrote_all());
  EXPECT_EQ(read_file(state), saved);
  EXPECT_EQ(predict({"-", "-o", "-"}, raw(frames)).out,
            raw(expected).substr(0, 200 * kOutputDim * sizeof(float)));
}

TEST_F(Predict, NamesAWrongShape) {
  EXPECT_TRUE(
      predict({file_of(make_tensor("", {5, 210}, frames)), "-o", out}).refused("transpose it"));
  EXPECT_TRUE(predict({file_of(make_tensor("", {2, 105, 5}, frames)), "-o", out})
                  .refused("one sequence of frames, [T, 5]"));
  EXPECT_FALSE(fs::exists(out));
  EXPECT_EQ(predict({file_of(make_tensor("", {1, 210, 5}, frames)), "-o", out}).status, 0);
  EXPECT_TRUE(wrote_all());
}

TEST_F(Predict, ReplacesNoInputAndNoArrayOfTheUsers) {
  const std::string own = file_of(make_tensor("", {210, 5}, frames));
  EXPECT_TRUE(predict({own, "-o", own}).refused("is the input"));
  fs::copy_file(test_data() / "tensors/m_version1.npy", out);
  EXPECT_TRUE(predict({own, "-o", out}).refused("is not an output of predict"));
  fs::remove(out);
  folder.copy_model(frame_model());
  EXPECT_EQ(run_retain({"predict", "--model", folder.path(), own, "-o", out}).status, 0);
}

TEST_F(Predict, AndTheTextCommandsSayWhatAModelIsFor) {
  for (const char* command : {"generate", "chat", "score", "tokenize"}) {
    EXPECT_TRUE(run_retain({command, "--model", frame_model()}, "a").refused("'retain predict'"))
        << command;
  }
  EXPECT_TRUE(run_retain({"predict", "--model", chat_model(), source, "-o", out})
                  .refused("'retain generate'"));
}

TEST_F(Predict, ItsModelIsInspectedConvertedCheckedAndTimed) {
  const auto run = [](std::vector<std::string> arguments) {
    arguments.insert(arguments.end(), {"--model", frame_model()});
    return run_retain(arguments);
  };
  EXPECT_THAT(run({"inspect"}).out, testing::HasSubstr("frames of 5 numbers"));
  EXPECT_EQ(run({"check", "--tokens", "20"}).status, 0);
  const std::string converted = folder / "converted.safetensors";
  for (const char* weights : {"q4", "q8", "bf16", "f32"}) {
    EXPECT_EQ(run({"convert", "--weights", weights, "-o", converted}).status, 0);
    EXPECT_EQ(run_retain({"predict", "--model", converted, source, "-o", out}).status, 0);
  }
  EXPECT_TRUE(wrote_all());
  EXPECT_GT(run({"bench", "model", "--json"}).json()["decode_tokens_per_second"], 0);
}

}  // namespace
}  // namespace retain::test
