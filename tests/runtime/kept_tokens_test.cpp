// Which tokens a stream keeps, by default and on request. attention_streams_test.cpp cuts, undoes
// and saves such streams among the others.
#include <cstring>

#include "formats/state/envelope.hpp"
#include "model/mixers/attention_mixer.hpp"
#include "model/plain_model.hpp"
#include "retain/state_file.hpp"
#include "runtime/streams.hpp"

namespace retain::test {
namespace {

constexpr Index kTrainedLength = 300;

Model trained_hybrid() { return with_trained_length(Model::load(fla_hybrid()), kTrainedLength); }

/// A causal layer, and one with its own window of 7.
Model partly_windowed() {
  const PlainModel plain(R"({"format_version": 2, "mixer": "attention",
                             "layer_groups": [{"layers": [1], "mask": "window", "block": 7}]})");
  return with_trained_length(plain.model(), 40);
}

Floats every_logit(Stream stream, Index count) {
  Context context;
  Floats logits(count * stream.model().info().vocabulary);
  stream.feed(context, some_tokens(stream.model(), count), logits);
  return logits;
}

Stream after(Stream stream, Index count) {
  Context context;
  stream.feed(context, some_tokens(stream.model(), count));
  return stream;
}

/// Of each layer of attention, as its state file has them.
std::vector<AttentionOptions> masks_of(const Stream& stream) {
  const std::vector<std::byte> bytes = save_state(stream);
  const detail::StateReader file(bytes);
  std::vector<AttentionOptions> masks;
  for (Index layer = 0; layer < stream.model().info().layers; ++layer) {
    if (!stream.model().attention_options(layer)) continue;
    masks.push_back(detail::read_mask(file, detail::layer_prefix(layer)));
  }
  return masks;
}

AttentionOptions kept_and_window(Index keep, Index window) {
  return {.mask = Mask::window, .block = window, .keep = keep};
}

TEST(KeptTokens, ChangeNoBitWithinTheTrainedLengthAndTakeOverThere) {
  const Model model = trained_hybrid();
  const Model causal = model.with_mask(Mask::causal);
  EXPECT_TRUE(same_bits(every_logit(Stream(model), kTrainedLength),
                        every_logit(Stream(causal), kTrainedLength)));
  EXPECT_FALSE(same_bits(every_logit(Stream(model), kTrainedLength + 1),
                         every_logit(Stream(causal), kTrainedLength + 1)));
  EXPECT_EQ(Stream(causal).sight(), std::nullopt);
  EXPECT_NE(Stream(causal).token_limit(), std::nullopt);

  for (const std::optional<Index> keep : {std::optional<Index>(), {0}, {100}, {299}}) {
    const Sight sight = {keep.value_or(4), kTrainedLength - keep.value_or(4)};
    const Stream stream(model, {.keep = keep});
    EXPECT_EQ(stream.sight(), sight);
    EXPECT_EQ(stream.options().keep, keep);
    const Stream windowed(model.with_mask(Mask::window, sight.window), {.keep = sight.keep});
    EXPECT_TRUE(same_bits(every_logit(stream, 1000), every_logit(windowed, 1000))) << sight.keep;
  }
}

TEST(KeptTokens, TakeMemoryAsNeededUpToTheTrainedLength) {
  Context context;
  const Model model = with_trained_length(Model::load(fla_hybrid()), 2000);
  Stream stream(model);
  EXPECT_EQ(stream.token_limit(), std::nullopt);
  const std::size_t empty = stream.bytes();
  stream.feed(context, some_tokens(model, 100));
  const std::size_t early = stream.bytes();
  for (int call = 0; call < 19; ++call) stream.feed(context, some_tokens(model, 100));
  const std::size_t full = stream.bytes();
  EXPECT_LT(8 * (early - empty), full - empty);
  stream.feed(context, some_tokens(model, 1000));
  EXPECT_EQ(stream.bytes(), full);
}

TEST(KeptTokens, DoNotHideATokenLimitThatComesFirst) {
  const Stream limited(trained_hybrid(), {.token_limit = kTrainedLength - 1});
  EXPECT_EQ(limited.token_limit(), kTrainedLength - 1);
  for (const char* flag : {"--token-limit", "--mask window --block"}) {
    EXPECT_TRUE(refuses([&] { after(limited, kTrainedLength); }, flag));
  }
  const Stream enough(trained_hybrid(), {.token_limit = kTrainedLength});
  EXPECT_EQ(after(enough, 2 * kTrainedLength).token_limit(), std::nullopt);
  EXPECT_NE(Stream(with_trained_length(trained_hybrid(), Index{1} << 39)).token_limit(),
            std::nullopt);
}

TEST(KeptTokens, GoWithWindowsThatALayerWasTrainedWithout) {
  using testing::ElementsAre;
  const Model model = partly_windowed();
  EXPECT_THAT(masks_of(Stream(model)), ElementsAre(kept_and_window(4, 36), kept_and_window(0, 7)));
  EXPECT_THAT(masks_of(Stream(model, {.keep = 9})),
              ElementsAre(kept_and_window(9, 31), kept_and_window(0, 7)));
  const Model windowed = model.with_mask(Mask::window, 5);
  EXPECT_THAT(masks_of(Stream(windowed)),
              ElementsAre(kept_and_window(4, 5), kept_and_window(0, 5)));
  EXPECT_EQ(Stream(windowed).sight(), (Sight{4, 5}));
  EXPECT_THAT(masks_of(Stream(windowed, {.keep = 2})), testing::Each(kept_and_window(2, 5)));
  EXPECT_THAT(masks_of(Stream(model.with_mask(Mask::blockwise, 5))),
              testing::Each(AttentionOptions{Mask::blockwise, 5}));

  const Model own =
      PlainModel(R"({"format_version": 2, "mixer": "attention", "mask": "window", "block": 7})")
          .model();
  EXPECT_THAT(masks_of(Stream(own)), testing::Each(kept_and_window(0, 7)));
  EXPECT_THAT(masks_of(Stream(own, {.keep = 2})), testing::Each(kept_and_window(2, 7)));
  EXPECT_EQ(Stream(own).sight(), std::nullopt);
}

TEST(KeptTokens, AreRefusedWithoutAWindowOrRoomForOne) {
  const Model model = Model::load(fla_hybrid());
  for (const Model& other :
       {model, model.with_mask(Mask::blockwise, 8), Model::load(small_model())}) {
    EXPECT_TRUE(refuses([&] { Stream(other, {.keep = 4}); }, "go with a window"));
    EXPECT_EQ(Stream(other, {.keep = 0}).sight(), std::nullopt);
  }
  EXPECT_TRUE(refuses([] { Stream(trained_hybrid(), {.keep = kTrainedLength}); }, "length of 300"));
  EXPECT_TRUE(refuses([] { Stream(trained_hybrid(), {.keep = -1}); }, "keep must be"));
  const Model windowed = model.with_mask(Mask::window, 8);
  EXPECT_TRUE(refuses([&] { Stream(windowed, {.keep = Index{1} << 39}); }, "MiB"));
}

TEST(KeptTokens, MayDifferBetweenTheStreamsOfABatch) {
  Context context({.threads = 3});
  for (const Model& model : {trained_hybrid(), trained_hybrid().with_mask(Mask::window, 30)}) {
    std::vector<Stream> streams;
    for (const Index keep : {0, 4, 64, 130})
      streams.push_back(after(Stream(model, {.keep = keep}), keep));
    std::vector<Stream> alone = streams;
    const std::vector<Token> tokens = some_tokens(model, 45, 1);
    std::vector<StreamItem> batch;
    batch.reserve(streams.size());
    for (Stream& stream : streams) batch.push_back({&stream, tokens});
    for (int call = 0; call < 12; ++call) Stream::feed_batch(context, batch);
    for (std::size_t i = 0; i < streams.size(); ++i) {
      for (int call = 0; call < 12; ++call) alone[i].feed(context, tokens);
      EXPECT_TRUE(go_on_alike(context, streams[i], alone[i])) << i;
    }
  }
}

TEST(KeptTokens, AreSavedAndUndoneAtEveryPositionAroundTheTrainedLength) {
  constexpr Index kTokens = 400;
  constexpr Index kDraft = 66;
  Context context;
  const Model model = with_trained_length(Model::load(fla_hybrid()), 129);
  const std::vector<Token> tokens = some_tokens(model, kTokens);
  const std::vector<Token> draft = some_tokens(model, kDraft, 1);
  const Index vocabulary = model.info().vocabulary;
  for (const Index keep : {0, 1, 64, 65, 128}) {
    const Floats whole = every_logit(Stream(model, {.keep = keep}), kTokens);
    Stream loaded(model, {.keep = keep});
    Stream undone(model, {.undo = kDraft, .keep = keep});
    for (Index t = 0; t < kTokens; ++t) {
      undone.feed(context, draft);
      undone.undo(kDraft);
      const std::vector<std::byte> saved = save_state(loaded);
      load_state(loaded = Stream(model), saved);
      for (Stream* stream : {&loaded, &undone}) {
        ASSERT_TRUE(same_bits(stream->feed(context, {&tokens[t], 1}),
                              std::span(whole).subspan(t * vocabulary, vocabulary)))
            << "keep " << keep << ", token " << t;
      }
    }
  }
}

TEST(KeptTokens, AndMasksAreTakenUpFromOneFileAfterAnother) {
  Context context;
  const Model model = partly_windowed();
  const Model windowed = model.with_mask(Mask::window, 5);
  Stream stream(model);
  for (const Stream& empty :
       {Stream(windowed), Stream(model, {.keep = 9}), Stream(model.with_mask(Mask::causal)),
        Stream(windowed, {.keep = 0}), Stream(model.with_mask(Mask::blockwise, 3)),
        Stream(windowed, {.keep = 4}), Stream(model, {.keep = 0}), Stream(model)}) {
    const Stream saved = after(empty, 50);
    load_state(stream, save_state(saved));
    EXPECT_EQ(masks_of(stream), masks_of(saved));
    EXPECT_EQ(stream.sight(), saved.sight());
    EXPECT_TRUE(go_on_alike(context, stream, saved));
  }

  // Each has made a Model of its own.
  Stream other(model);
  for (Stream* each : {&stream, &other}) load_state(*each, save_state(Stream(windowed)));
  const std::vector<Token> tokens = some_tokens(model, 20);
  Stream::feed_batch(context, std::vector<StreamItem>{{&stream, tokens}, {&other, tokens}});
  EXPECT_TRUE(go_on_alike(context, other, after(Stream(windowed), 20)));
}

TEST(KeptTokens, ThatWereAskedForMustBeThoseOfTheFile) {
  Context context;
  const Model windowed = trained_hybrid().with_mask(Mask::window, 8);
  const std::vector<std::byte> saved = save_state(after(Stream(windowed), 20));
  for (const Model& model : {windowed, trained_hybrid()}) {
    const Stream before = after(Stream(model, {.keep = 0}), 5);
    Stream stream = before;
    EXPECT_TRUE(refuses([&] { load_state(stream, saved); }, "a window of 8 and 4 kept tokens"));
    EXPECT_TRUE(go_on_alike(context, stream, before));
  }
}

TEST(KeptTokens, AloneRaiseAFilesVersion) {
  const Model windowed = trained_hybrid().with_mask(Mask::window, 8);
  EXPECT_EQ(detail::StateReader(save_state(Stream(windowed, {.keep = 0}))).version(), "1");
  EXPECT_EQ(detail::StateReader(save_state(Stream(windowed))).version(), "2");
}

/// Each file has the logits that its writer gave 17 tokens later. They must never be made again.
TEST(KeptTokens, AreThoseThatTheFilesOfEachVersionWereSavedWith) {
  Context context;
  const Model model = Model::load(fla_hybrid());
  const std::vector<Token> tokens = input_ids(fla_hybrid() / "expected.safetensors");
  for (const auto& [name, keep] :
       {std::pair{"version_1_window.state", 0}, {"version_2_kept.state", 3}}) {
    for (Stream stream : {Stream(model), Stream(model.with_mask(Mask::window, 9))}) {
      const std::string note = load_state(stream, test_data() / name).notes.at("logits");
      EXPECT_EQ(stream.sight(), (Sight{keep, 9}));
      Floats expected(note.size() / sizeof(float));
      std::memcpy(expected.data(), note.data(), note.size());
      const auto logits = stream.feed(context, std::span(tokens).subspan(23, 17));
      EXPECT_LE(peak_error(logits, expected), kLogitTolerance) << name;
    }
  }
}

TEST(KeptTokens, OfAnOperatorGoOnFromItsFileOfVersion2) {
  Context context;
  Spec spec = {.shape = {.heads = 1, .key_dim = 2, .value_dim = 1}};
  spec.theta = {Angle::from_radians(1)};
  spec.log_decay = {-0.125};
  const Attention op(spec, kept_and_window(2, 3));
  Floats input(40);
  for (int i = 0; i < 40; ++i) input[i] = static_cast<float>(i * 37 % 101 - 50) / 32;
  const auto run_from = [&](Cache cache, Index first) {
    Floats output(20 - first);
    const View keys = View(input.data(), {1, 20, 2}).slice(first, 20 - first);
    op.run(context, cache, keys, keys, View(input.data(), {1, 20, 1}).slice(first, 20 - first),
           {output.data(), {1, 20 - first, 1}});
    return Floats(output.end() - 9, output.end());
  };
  Cache loaded(op);
  load_state(loaded, test_data() / "version_2_operator.state");
  EXPECT_EQ(loaded.position(), 1011U);
  EXPECT_LE(relative_error(run_from(loaded, 11), run_from(Cache(op), 0)), kTolerance);

  Cache other(Attention(spec, kept_and_window(1, 3)));
  EXPECT_TRUE(refuses([&] { load_state(other, save_state(loaded)); }, "2 kept tokens"));
}

}  // namespace
}  // namespace retain::test
