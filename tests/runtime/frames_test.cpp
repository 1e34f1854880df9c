#include <limits>

#include "model/changed.hpp"
#include "retain/convert.hpp"
#include "retain/scheduler.hpp"
#include "retain/scorer.hpp"
#include "retain/session.hpp"
#include "retain/state_file.hpp"
#include "runtime/frame_model.hpp"

namespace retain::test {
namespace {

class Frames : public PathTest {
 protected:
  std::span<const float> rows(Index first, Index count) const {
    return std::span(frames).subspan(first * kInputDim, count * kInputDim);
  }
  Floats whole(const Model& of_model) {
    Stream stream(of_model, {.form = form()});
    return predicted(context, stream, frames);
  }

  Model model = Model::load(frame_model());
  Floats frames = recorded("frames");
};
RETAIN_ON_EVERY_PATH(Frames);
using FramesInEachForm = Frames;
RETAIN_IN_EVERY_FORM(FramesInEachForm);

TEST_P(FramesInEachForm, GiveWhatNumPyDoes) {
  EXPECT_LT(peak_error(whole(model), recorded("outputs")), kTolerance);
}

TEST_P(Frames, HaveTheSameBitsInAnyBlocksAndUnderAnyLimit) {
  const Floats expected = whole(model);
  for (const auto& [block, limit] : {std::pair(1, 0), {7, 0}, {70, 16}, {210, 1}, {210, 1000}}) {
    Context limited(
        {.threads = 2, .code_path = std::string(context.code_path()), .block_limit = limit});
    Stream stream(model);
    Floats outputs;
    for (Index first = 0; first < 210; first += block) {
      const Floats more = predicted(limited, stream, rows(first, block));
      outputs.insert(outputs.end(), more.begin(), more.end());
    }
    EXPECT_TRUE(same_bits(outputs, expected)) << block << ", " << limit;
  }
  EXPECT_TRUE(refuses([] { Context({.block_limit = -1}); }, "block_limit"));
}

TEST_P(Frames, ShareABatchThatIsLargerThanTheLimit) {
  const Floats expected = whole(model);
  Context limited({.code_path = std::string(context.code_path()), .block_limit = 2});
  std::vector<Stream> streams(3, Stream(model));
  const std::vector<StreamItem> batch = {{streams.data(), {}, rows(0, 1)},
                                         {&streams[1], {}, rows(0, 5)},
                                         {&streams[2], {}, rows(0, 2)}};
  Floats last(3 * kOutputDim);
  Stream::feed_batch(limited, batch, {.logits = last});
  for (Index i = 0; i < 3; ++i) {
    EXPECT_TRUE(same_bits(
        std::span(last).subspan(i * kOutputDim, kOutputDim),
        std::span(expected).subspan((streams[i].position() - 1) * kOutputDim, kOutputDim)));
  }
}

TEST_P(Frames, AreUndoneForkedAndSaved) {
  Stream stream(model, {.undo = 4});
  predicted(context, stream, rows(0, 23));
  Stream fork = stream;
  Stream loaded(model);
  load_state(loaded, save_state(stream));
  predicted(context, stream, rows(100, 4));
  stream.undo(4);
  const Floats expected = whole(model);
  for (Stream* each : {&stream, &fork, &loaded}) {
    EXPECT_TRUE(same_bits(predicted(context, *each, rows(23, 187)),
                          std::span(expected).subspan(23 * kOutputDim)));
  }
}

TEST_P(Frames, ThatAreBadAreRefusedAndChangeNothing) {
  Stream stream(model);
  predicted(context, stream, rows(0, 3));
  const std::vector<std::byte> before = save_state(stream);
  for (const auto& [number, what] : {std::pair(std::numeric_limits<float>::quiet_NaN(), "NaN"),
                                     {-std::numeric_limits<float>::infinity(), "infinity"},
                                     {3e38F, "a number so far from"}}) {
    Floats bad = frames;
    bad[200 * kInputDim + 2] = number;
    EXPECT_TRUE(refuses([&] { predicted(context, stream, bad); },
                        detail::concat("feature 2 of frame 200 is ", what)));
  }
  // Five frames of six numbers are as many numbers as six of five.
  for (const auto& [numbers, room] : {std::pair(30, 15), {6, 3}, {5, 0}, {0, 3}}) {
    Floats outputs(room);
    const auto given = std::span(frames).first(numbers);
    EXPECT_TRUE(
        refuses([&] { stream.predict(context, given, outputs); }, "[count, 5] and [count, 3]"));
  }
  const auto shifted = std::span(frames).subspan(1, 2 * kOutputDim);
  EXPECT_TRUE(refuses([&] { stream.predict(context, rows(0, 2), shifted); }, "overlap"));
  EXPECT_EQ(save_state(stream), before);
}

TEST_P(Frames, ThatAreAsLargeAsAllowedLeaveAFiniteState) {
  const Model post_norm =
      changed(frame_model(), R"({"post_norm": true, "head_norm": "none"})", without("head_norm"));
  for (const auto& [each, spreads] : {std::pair(model, 0.99e15F), {post_norm, 0.99e6F}}) {
    Floats large(frames.begin(), frames.begin() + 40 * kInputDim);
    for (Index i = 0; i < 20 * kInputDim; ++i)
      large[i] = spreads * each.info().input_spread[i % kInputDim];
    Stream stream(each);
    EXPECT_TRUE(std::ranges::all_of(predicted(context, stream, large),
                                    [](float x) { return std::isfinite(x); }));
    large[0] *= 1.1F;
    EXPECT_TRUE(refuses([&] { predicted(context, stream, large); }, "could overflow"));
  }
}

TEST_P(Frames, MayBeReplacedByTheirOutputs) {
  const Floats expected = whole(model);
  const auto outputs = std::span(frames).first(expected.size());
  Stream(model).predict(context, frames, outputs);
  EXPECT_TRUE(same_bits(outputs, expected));
}

TEST_P(Frames, KeepTheirOuterLayersInFloat32) {
  const Floats exact = whole(model);
  for (const auto& [weights, most] :
       {std::pair(WeightType::bf16, 0.05), {WeightType::q8, 0.1}, {WeightType::q4, 0.7}}) {
    const Model rounded = convert(context, model, weights);
    EXPECT_EQ(data_of(rounded).matrices.front().tensor.type, "F32");
    EXPECT_EQ(data_of(rounded).matrices.back().tensor.type, "F32");
    EXPECT_GT(relative_error(whole(rounded), exact), 0);
    EXPECT_LT(relative_error(whole(rounded), exact), most);
  }
}

TEST(FrameModel, AndATextModelSayWhatTheyAreFor) {
  const Model model = Model::load(frame_model());
  Context context;
  Stream stream(model);
  const std::vector<Token> tokens = {0};
  const StreamItem item = {&stream, tokens};
  const std::string purpose = "frames of 5 numbers into outputs of 3";
  EXPECT_TRUE(refuses([&] { stream.feed(context, {}); }, purpose));
  EXPECT_TRUE(refuses([&] { Stream::feed_batch(context, {&item, 1}); }, purpose));
  EXPECT_TRUE(refuses([&] { model.tokenizer(); }, purpose));
  EXPECT_TRUE(refuses([&] { const Session session(model); }, purpose));
  EXPECT_TRUE(refuses([&] { const Scorer scorer(model); }, purpose));
  EXPECT_TRUE(refuses([&] { const Scheduler scheduler(model); }, purpose));
  EXPECT_TRUE(refuses([&] { Stream(Model::load(fla())).predict(context, {}, {}); }, "takes text"));
}

TEST(FrameModel, WithABadConfigurationIsRefused) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"format_version": 4})", "needs format_version 5"},
      {R"({"output_dim": null, "vocab_size": 9})", "also needs output_dim"},
      {R"({"input_dim": null, "vocab_size": 9})", "only a model with input_dim"},
      {R"({"input_dim": 0})", "input_dim is 0"},
      {R"({"input_dim": 6})", "input.mean is [5], but must be [6]"},
      {R"({"vocab_size": 1})", "has no tokens"},
      {R"({"tie_word_embeddings": true})", "has no tokens"},
      {R"({"logit_scale": 2})", "has no tokens"}};
  for (const auto& [patch, part] : cases) EXPECT_TRUE(refuses_change(frame_model(), patch, part));
  EXPECT_TRUE(refuses_change(frame_model(), "{}", "no tensor output.bias", without("output.bias")));
}

TEST(FrameModel, NeedsAFiniteMeanAndAPositiveSpread) {
  const auto with = [](const char* name, float number) {
    return [=](Tensors& tensors) { tensors[name] = make_tensor(name, {5}, {1, 1, 1, number, 1}); };
  };
  const float infinity = std::numeric_limits<float>::infinity();
  for (const float spread : {0.0F, -1.0F, 1e-40F, infinity, std::nanf("")}) {
    EXPECT_TRUE(refuses_change(frame_model(), "{}", "feature 3, but must be positive",
                               with("input.spread", spread)));
  }
  EXPECT_TRUE(refuses_change(frame_model(), "{}", "must be finite", with("input.mean", infinity)));
  const std::string own = Model::load(frame_model()).fingerprint();
  EXPECT_NE(changed(frame_model(), "{}", with("input.mean", 2)).fingerprint(), own);
  EXPECT_NE(changed(frame_model(), "{}", with("input.spread", 2)).fingerprint(), own);
}

TEST(FrameModel, MayHaveBeenSavedInsideAWrapper) {
  const Model wrapped = changed(frame_model(), "{}", [](Tensors& tensors) {
    for (const auto& [name, tensor] : std::exchange(tensors, {}))
      tensors["module." + name] = tensor;
  });
  EXPECT_EQ(wrapped.fingerprint(), Model::load(frame_model()).fingerprint());
}

TEST(FrameModel, OpensWithItsStateAsVersion5FirstWroteThem) {
  Context context;
  const Floats frames = recorded("frames");
  const Floats outputs = recorded("outputs");
  for (const fs::path& path : {frame_model(), test_data() / "converted/dialect_5.safetensors"}) {
    Stream stream(Model::load(path));
    load_state(stream, test_data() / "frames.state");
    const Floats rest = predicted(context, stream, std::span(frames).subspan(23 * kInputDim));
    EXPECT_LT(peak_error(rest, Floats(outputs.begin() + 23 * kOutputDim, outputs.end())),
              kTolerance);
  }
}

}  // namespace
}  // namespace retain::test
