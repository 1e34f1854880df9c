// Streams of models with softmax attention: those of a fixed size, and those that grow.
#include <unistd.h>

#include "model/plain_model.hpp"
#include "retain/state_file.hpp"
#include "runtime/streams.hpp"
#include "support/attention_problem.hpp"

namespace retain::test {
namespace {

/// Its keys and values are in 16 bits, and it has a window.
Model quantised_model() { return Model::load(test_data() / "converted/attention_q8.safetensors"); }

/// FLA's keeps the keys of heads that share them once.
std::vector<Model> fixed_models() {
  const Model fla = Model::load(fla_hybrid());
  return {PlainModel(kFixedHybrid).model(), fla.with_mask(Mask::window, 1),
          fla.with_mask(Mask::window, 70), fla.with_mask(Mask::blockwise, 40), quantised_model()};
}

std::vector<Model> all_models() {
  std::vector<Model> models = fixed_models();
  models.push_back(models[0].with_mask(Mask::causal));
  models.push_back(quantised_model().with_mask(Mask::causal));
  models.push_back(Model::load(fla_hybrid()));
  models.push_back(with_trained_length(models.back(), 100));
  return models;
}

using AttentionStreams = PathTest;
RETAIN_ON_EVERY_PATH(AttentionStreams);

TEST_P(AttentionStreams, HaveTheSameBitsHoweverCutBatchedOrThreaded) {
  Context threaded = make_context(3);
  for (const Model& model : all_models()) {
    const std::vector<Token> tokens = some_tokens(model, 300);
    Stream whole(model);
    whole.feed(context, tokens);
    Stream cut(model);
    Stream neighbour(model);
    for (std::size_t done = 0, count = 0; done < tokens.size(); done += count++) {
      const std::vector<StreamItem> batch = {{&neighbour, std::span(tokens).first(3)},
                                             {&cut, std::span(tokens).subspan(done, count)}};
      Stream::feed_batch(threaded, batch);
    }
    EXPECT_TRUE(go_on_alike(context, cut, whole));
  }
}

TEST_P(AttentionStreams, AreSavedForkedUndoneAndReset) {
  for (const Model& model : all_models()) {
    Stream stream(model);
    Stream other(model, {.undo = 70});
    for (const Index count : {0, 1, 5, 33, 1, 24, 150, 7}) {
      stream.feed(context, some_tokens(model, count, count));
      load_state(other, save_state(stream));
      EXPECT_EQ(other.undoable(), 0);
      other.feed(context, some_tokens(model, 70, 3));
      other.undo(30);
      other.feed(context, some_tokens(model, 9, 4));
      other.undo(49);
      EXPECT_TRUE(refuses([&] { other.undo(1); }, "cannot undo"));
      ASSERT_EQ(save_state(other), save_state(stream)) << stream.position();
      ASSERT_TRUE(go_on_alike(context, other, stream)) << stream.position();
    }
    Stream fork(model);
    fork = stream;
    stream.reset();
    EXPECT_TRUE(go_on_alike(context, fork, other));
    EXPECT_TRUE(go_on_alike(context, stream, Stream(model)));
  }
}

/// It was saved after the first 23 of the model's input_ids. It must never be made again.
TEST_P(AttentionStreams, GoOnFromTheFileOfTheFirstRelease) {
  const Model model = Model::load(fla_hybrid());
  const std::vector<Token> tokens = input_ids(fla_hybrid() / "expected.safetensors");
  const Floats expected = expected_logits(fla_hybrid() / "expected.safetensors");
  Stream stream(model);
  load_state(stream, test_data() / "version_1_hybrid.state");
  ASSERT_EQ(stream.position(), 23U);
  Floats logits(expected.size() - 23 * model.info().vocabulary);
  stream.feed(context, std::span(tokens).subspan(23), logits);
  EXPECT_LE(peak_error(logits, std::span(expected).last(logits.size())), kLogitTolerance);
}

/// Its keys and values are still float32. It must never be made again.
TEST_P(AttentionStreams, OfAQuantisedModelGoOnFromAFileOfBeforeSixteenBits) {
  const Model model = quantised_model();
  const fs::path path = test_data() / "version_1_q8.state";
  const std::vector<Token> tokens =
      input_ids(test_data() / "golden/models/mistral_window/expected.safetensors");
  Stream loaded(model);
  load_state(loaded, path);
  ASSERT_EQ(loaded.position(), 23U);
  Stream unbroken(model);
  unbroken.feed(context, std::span(tokens).first(23));
  const std::span<const Token> next = std::span(tokens).subspan(23, 1);
  const std::span<const float> expected = unbroken.feed(context, next);
  // An input of a product may round the other way, by one part in 127.
  EXPECT_LE(
      peak_error(loaded.feed(context, next), std::vector<double>(expected.begin(), expected.end())),
      0.02);
}

TEST(AttentionStream, OfAQuantisedModelTakesHalfTheBytesAndTheScales) {
  const auto bytes_of_a_tile = [](const Model& model) {
    Stream stream(model.with_mask(Mask::causal));
    stream.reserve_tokens(64);
    const std::size_t before = stream.bytes();
    stream.reserve_tokens(128);
    return static_cast<Index>(stream.bytes() - before);
  };
  const Model model = quantised_model();
  const Index scales = model.info().layers * *model.spec(0).shape.kv_heads * 64 * 2 * 4;
  EXPECT_EQ(
      bytes_of_a_tile(model),
      bytes_of_a_tile(Model::load(test_data() / "golden/models/mistral_window")) / 2 + scales);
}

TEST_P(AttentionStreams, OfTheOperatorAloneAreSavedAtAnyPosition) {
  const Spec spec = Spec::xpos({.heads = 4, .key_dim = 6, .value_dim = 19, .kv_heads = 2});
  for (const auto& [mask, keep] : {std::pair{Mask::causal, 0},
                                   {Mask::window, 0},
                                   {Mask::window, 3},
                                   {Mask::window, 70},
                                   {Mask::blockwise, 0}}) {
    AttentionProblem problem(spec, {mask, mask == Mask::causal ? 0 : 11, alibi_slopes(4), keep},
                             170);
    problem.position = (std::uint64_t{1} << 63) + 5;
    Floats output = problem.blank_output();
    Cache cache = problem.empty_cache();
    for (Index first = 0; first < 170; first += 17) {
      Cache loaded(problem.attention);
      load_state(loaded, save_state(cache));
      loaded.reserve(170);
      problem.attend(context, loaded, output, first, 17);
      cache = loaded;
    }
    EXPECT_TRUE(same_bits(output, problem.attend(context)));
    Cache unbiased(Attention(spec, {mask, problem.attention.options().block}));
    EXPECT_TRUE(refuses([&] { load_state(unbiased, save_state(cache)); }, "operator"));
  }
}

/// The sizes lie around a tile of the cache, and the stream goes round its ring more than once.
TEST(AttentionStream, IsSavedAndUndoneAtEveryEdgeOfAWindowOrBlock) {
  constexpr Index kTokens = 330;
  constexpr Index kDraft = 66;
  Context context;
  const Model fla = Model::load(fla_hybrid());
  const std::vector<Token> tokens = some_tokens(fla, kTokens);
  const std::vector<Token> draft = some_tokens(fla, kDraft, 1);
  const Index vocabulary = fla.info().vocabulary;
  for (const auto& [mask, block] : {std::pair{Mask::window, 2},
                                    {Mask::window, 63},
                                    {Mask::window, 64},
                                    {Mask::window, 65},
                                    {Mask::blockwise, 1},
                                    {Mask::blockwise, 32},
                                    {Mask::blockwise, 33},
                                    {Mask::blockwise, 64}}) {
    const Model model = fla.with_mask(mask, block);
    const Floats whole = logits_of(context, model, tokens, Form::chunkwise);
    Stream loaded(model);
    Stream undone(model, {.undo = kDraft});
    for (Index t = 0; t < kTokens; ++t) {
      Stream fork = undone;
      fork.feed(context, draft);
      fork.undo(kDraft);
      undone = fork;
      load_state(loaded, save_state(loaded));
      for (Stream* stream : {&loaded, &undone}) {
        ASSERT_TRUE(same_bits(stream->feed(context, {&tokens[t], 1}),
                              std::span(whole).subspan(t * vocabulary, vocabulary)))
            << "size " << block << ", token " << t;
      }
    }
  }
}

TEST(AttentionStream, WithAWindowOrBlocksKeepsItsSize) {
  Context context;
  for (const Model& model : fixed_models()) {
    Stream stream(model, {.token_limit = 10});
    const std::size_t bytes = stream.bytes();
    stream.feed(context, some_tokens(model, 1000));
    EXPECT_EQ(stream.bytes(), bytes);
    EXPECT_EQ(stream.token_limit(), std::nullopt);
  }
}

TEST(AttentionStream, ThatGrowsRefusesToPassItsLimitAndStaysAsItWas) {
  Context context;
  const Model model = Model::load(fla_hybrid());
  Stream stream(model, {.token_limit = 300});
  Stream unlimited(model);
  const std::size_t bytes = stream.bytes();
  for (Stream* each : {&stream, &unlimited}) each->feed(context, some_tokens(model, 280));
  EXPECT_GT(stream.bytes(), bytes);
  EXPECT_EQ(stream.token_limit(), 300);

  const std::vector<Token> more = some_tokens(model, 21);
  const std::vector<StreamItem> batch = {{&unlimited, more}, {&stream, more}};
  EXPECT_TRUE(refuses([&] { Stream::feed_batch(context, batch); }, "token limit is 300"));
  EXPECT_TRUE(refuses([&] { stream.reserve_tokens(301); }, "token limit is 300"));
  unlimited.feed(context, more);
  EXPECT_TRUE(refuses([&] { load_state(stream, save_state(unlimited)); }, "token limit is 300"));
  Stream untouched(model);
  untouched.feed(context, some_tokens(model, 280));
  EXPECT_TRUE(go_on_alike(context, stream, untouched));
  stream.feed(context, std::span(more).first(20));
  EXPECT_EQ(stream.position(), 300U);
}

TEST(AttentionStream, NeverAsksForMoreMemoryThanTheMachineHas) {
  constexpr Index kHuge = Index{1} << 39;
  const Model model = Model::load(fla_hybrid());
  constexpr Index kBytesPerToken = 192;
  EXPECT_LE(Stream(model).token_limit().value() * kBytesPerToken, Index{1} << 30);
  EXPECT_TRUE(refuses([&] { Stream(model, {.token_limit = kHuge}); }, "MiB"));
  EXPECT_TRUE(refuses([&] { Stream(model.with_mask(Mask::blockwise, kHuge)); }, "MiB"));
  EXPECT_TRUE(refuses([&] { Stream(model, {.token_limit = -1}); }, "token_limit"));

  // Its one cache would fit, but not beside the copies that loading makes.
  const Index memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const Index a_third = memory / 3 / kBytesPerToken;
  EXPECT_TRUE(refuses([&] { Stream(model, {.token_limit = a_third}); }, "MiB"));
}

TEST(AttentionStream, ThatWasGivenAMaskLoadsOnlyAStateWithThatMask) {
  const Model model = Model::load(fla_hybrid());
  const std::vector<std::byte> saved = save_state(Stream(model.with_mask(Mask::blockwise, 8)));
  for (const Model& other : {model.with_mask(Mask::causal), model.with_mask(Mask::window, 8),
                             model.with_mask(Mask::blockwise, 9)}) {
    Stream stream(other);
    EXPECT_TRUE(refuses([&] { load_state(stream, saved); }, "was saved with blocks of 8"));
  }
}

}  // namespace
}  // namespace retain::test
