#include <cmath>

#include "base/names.hpp"
#include "bindings/c/handles.hpp"
#include "retain/convert.hpp"
#include "retain/state_file.hpp"
#include "retain/tokenizer.hpp"

namespace retain::test {
namespace {

Floats feed(retain_stream* stream, retain_context* context, std::span<const Token> tokens,
            const Model& model) {
  const float* logits = nullptr;
  EXPECT_TRUE(ok(retain_stream_feed(stream, context, tokens.data(), tokens.size(), &logits)));
  return logits != nullptr ? Floats(logits, logits + model.info().vocabulary) : Floats();
}

TEST(CStream, GivesTheBitsOfCppForEveryDialectInTheCallersMemory) {
  Context context;
  for (const fs::path& folder : fs::directory_iterator(test_data() / "golden/models")) {
    const Model expected = Model::load(folder);
    const std::vector<Token> tokens = some_tokens(expected, 9);
    const auto model = c_model(folder);
    Supply supply;
    const auto small = supply.context(model, 8);
    const auto stream = supply.stream(model, {.form = RETAIN_FORM_RECURRENT, .token_limit = 9});
    EXPECT_TRUE(feed(stream, small, {}, expected).empty());
    ASSERT_TRUE(ok(retain_stream_feed(stream, small, tokens.data(), 8, nullptr)));
    EXPECT_TRUE(same_bits(feed(stream, small, {&tokens[8], 1}, expected),
                          Stream(expected, {Form::recurrent}).feed(context, tokens)));

    retain_model_info info = {.struct_size = sizeof info};
    ASSERT_TRUE(ok(retain_model_get_info(model, &info)));
    const ModelInfo& ours = expected.info();
    EXPECT_EQ(std::tie(info.vocabulary, info.width, info.layers, info.parameters),
              std::tie(ours.vocabulary, ours.width, ours.layers, ours.parameters));
    EXPECT_EQ(info.begin_token, ours.begin_token.value_or(-1));
    EXPECT_THAT(ours.end_tokens, testing::ElementsAreArray(info.end_tokens, info.end_token_count));
  }
}

TEST(CStream, TakesVectorsAndBatches) {
  const Model expected = Model::load(small_model());
  const Index width = expected.info().width;
  const std::vector<Token> tokens = some_tokens(expected, 5);
  const Floats vectors = normal(3 * width, 1);
  const auto model = c_model(small_model());
  const auto context = c_context();
  const auto first = c_stream(model), second = c_stream(model), alone = c_stream(model);
  const retain_stream_item items[] = {{first, tokens.data(), 5, nullptr, 0},
                                      {second, nullptr, 0, vectors.data(), vectors.size()}};
  Floats logits(8 * expected.info().vocabulary), hidden(8 * width);
  const retain_stream_outputs outputs = {sizeof outputs, logits.data(), logits.size(),
                                         hidden.data(),  hidden.size(), RETAIN_ROWS_EVERY};
  ASSERT_TRUE(ok(retain_stream_feed_batch(context, items, 2, &outputs)));

  Context resources;
  const Floats wanted = logits_of(resources, expected, tokens);
  EXPECT_TRUE(same_bits(std::span(logits).first(wanted.size()), wanted));
  const float* last = nullptr;
  ASSERT_TRUE(
      ok(retain_stream_feed_vectors(alone, context, vectors.data(), vectors.size(), &last)));
  EXPECT_TRUE(same_bits(std::span(hidden).last(width), {last, last + width}));
}

TEST(CStream, TakesAMaskOrALimitIfItHasAttention) {
  const Model expected = Model::load(hybrid_model()).with_mask(Mask::blockwise, 4);
  const std::vector<Token> tokens = some_tokens(expected, 20);
  const auto model = c_model(hybrid_model());
  const auto with_mask = [&](int mask, int block) {
    return Owned<retain_model>(retain_model_destroy, retain_model_with_mask, model, mask, block);
  };
  Context resources;
  Supply supply;
  const auto context = c_context();
  EXPECT_TRUE(
      same_bits(feed(supply.stream(with_mask(RETAIN_MASK_BLOCKWISE, 4)), context, tokens, expected),
                Stream(expected).feed(resources, tokens)));

  const auto causal = with_mask(RETAIN_MASK_CAUSAL, 0);
  EXPECT_TRUE(refuses([&] { supply.stream(causal); }, "options.token_limit"));
  const auto stream = supply.stream(causal, {.token_limit = 19});
  const auto roomy = c_stream(causal);
  const retain_stream_item items[] = {{roomy, tokens.data(), 20, nullptr, 0},
                                      {stream, tokens.data(), 20, nullptr, 0}};
  EXPECT_TRUE(fails(retain_stream_feed_batch(context, items, 2, nullptr),
                    "items[1]: stream holds 0 tokens", RETAIN_ERROR_TOKEN_LIMIT));
  EXPECT_EQ(saved(roomy), saved(stream));
  ASSERT_TRUE(ok(retain_stream_feed(stream, context, tokens.data(), 19, nullptr)));
  const Floats vector(expected.info().width);
  EXPECT_TRUE(
      fails(retain_stream_feed_vectors(stream, context, vector.data(), vector.size(), nullptr),
            "token_limit is 19", RETAIN_ERROR_TOKEN_LIMIT));
  retain_progress progress = {.struct_size = sizeof progress};
  ASSERT_TRUE(ok(retain_stream_get_progress(stream, &progress)));
  EXPECT_EQ(progress.position, 19U);
  EXPECT_EQ(progress.token_limit, 19);
}

TEST(CModel, SaysWhatEachTokenAddsToAStream) {
  const auto info_of = [](const retain_model* model) {
    retain_model_info info = {.struct_size = sizeof info};
    EXPECT_TRUE(ok(retain_model_get_info(model, &info)));
    return std::pair(info.attention_layers, info.growth_per_token);
  };
  const auto with_mask = [](int mask, int block) {
    return Owned<retain_model>(retain_model_destroy, retain_model_with_mask,
                               c_model(hybrid_model()), mask, block);
  };
  const auto causal = with_mask(RETAIN_MASK_CAUSAL, 0);
  const auto size_for = [&](Index tokens) {
    const retain_stream_options options = {.struct_size = sizeof options, .token_limit = tokens};
    std::size_t size = 0;
    EXPECT_TRUE(ok(retain_stream_memory_size(causal, &options, &size)));
    return size;
  };
  EXPECT_THAT(info_of(c_model(small_model())), testing::Pair(0, 0));
  EXPECT_THAT(info_of(with_mask(RETAIN_MASK_WINDOW, 4)), testing::Pair(1, 0));
  EXPECT_THAT(info_of(causal), testing::Pair(1, (size_for(2048) - size_for(1024)) / 1024));
}

TEST(CStream, GoesOnWithItsSamplerAfterAForkAnUndoOrASave) {
  const Model expected = Model::load(small_model());
  const auto model = c_model(small_model());
  const auto context = c_context();
  const auto write = [&](retain_stream* stream, retain_sampler* sampler) {
    std::vector<Token> tokens(10);
    for (Token& token : tokens) {
      const Floats logits = feed(stream, context, {}, expected);
      EXPECT_TRUE(ok(retain_sampler_sample(sampler, logits.data(), logits.size(), &token)));
      feed(stream, context, {&token, 1}, expected);
    }
    return tokens;
  };
  const std::vector<Token> prompt = some_tokens(expected, 20);
  const auto stream = c_stream(model, {.undo = 10}), fork = c_stream(model, {.undo = 10});
  const auto sampler = c_sampler(model, {0, 1.5, 8, 2, 30, 0.9, 0.01, 7});
  feed(stream, context, prompt, expected);
  ASSERT_TRUE(ok(retain_sampler_remember(sampler, prompt.data(), prompt.size())));
  const ScratchFolder folder;
  const std::string bytes = saved(stream, sampler);
  ASSERT_TRUE(ok(retain_stream_save(stream, sampler, (folder / "state").c_str())));
  ASSERT_TRUE(ok(retain_stream_copy(fork, stream)));
  const auto twin = c_sampler(model);
  ASSERT_TRUE(ok(retain_sampler_copy(twin, sampler)));
  const std::vector<Token> written = write(stream, sampler);
  ASSERT_TRUE(ok(retain_stream_undo(stream, 10)));
  EXPECT_EQ(saved(stream), saved(fork));
  EXPECT_EQ(write(fork, twin), written);
  ASSERT_TRUE(ok(retain_stream_reset(fork)));
  EXPECT_EQ(saved(fork), saved(c_stream(model)));

  Supply supply;
  const auto placed = supply.stream(model);
  const auto restored = c_sampler(model);
  ASSERT_TRUE(ok(retain_stream_load_buffer(placed, restored, bytes.data(), bytes.size())));
  EXPECT_EQ(write(placed, restored), written);
  ASSERT_TRUE(ok(retain_stream_load(stream, restored, (folder / "state").c_str())));
  EXPECT_EQ(write(stream, restored), written);
  Stream in_cpp(expected);
  EXPECT_EQ(load_state(in_cpp, folder / "state").sampler.value().options(),
            (SamplerOptions{1.5, 8, 2, 30, 0.9, 0.01, 7}));
}

TEST(CModel, IsReadFromABufferAtAnyAlignment) {
  Context resources;
  const ScratchFolder folder;
  const Model source = Model::load(small_model());
  const std::vector<Token> tokens = some_tokens(source, 9);
  for (const auto& [name, weights] : detail::kWeightTypes) {
    const fs::path path = folder / std::string(name);
    retain::convert(resources, source, path, {.weights = weights, .keeps_tokenizer = false});
    const std::string file = read_file(path);
    for (const int offset : {0, 1, 16}) {
      detail::AlignedBytes buffer(offset + file.size());
      std::ranges::copy(file, &buffer[offset]);
      const Owned<retain_model> model(retain_model_destroy, retain_model_load_buffer,
                                      &buffer[offset], file.size());
      const auto stream = c_stream(model);
      const std::string bytes = saved(c_stream(c_model(path)));
      EXPECT_TRUE(ok(retain_stream_load_buffer(stream, nullptr, bytes.data(), bytes.size())));
      EXPECT_TRUE(same_bits(feed(stream, c_context(), tokens, source),
                            Stream(Model::load(path)).feed(resources, tokens)));
    }
    retain_model* model = nullptr;
    EXPECT_TRUE(fails(retain_model_load_buffer(file.data(), file.size() - 1, &model), "cut short",
                      RETAIN_ERROR_DATA));
  }
  const std::string weights = read_file(small_model() / "model.safetensors");
  retain_model* model = nullptr;
  EXPECT_TRUE(fails(retain_model_load_buffer(weights.data(), weights.size(), &model),
                    "retain convert", RETAIN_ERROR_DATA));
}

TEST(CText, IsEncodedWholeOrInPiecesAndDecoded) {
  const std::string json = read_file(bundled_model() / "tokenizer.json");
  const Owned<retain_tokenizer> tokenizer(retain_tokenizer_destroy, retain_tokenizer_load_buffer,
                                          json.data(), json.size());
  const auto model = c_model(bundled_model());
  const retain_text_options options = {.struct_size = sizeof options, .begin_for = model};
  using namespace std::string_literals;
  const std::string text = "Emma, naïve\0 and 歩く."s;
  std::vector<Token> expected = Tokenizer::load(bundled_model()).encode(text);
  expected.insert(expected.begin(), 0);

  const auto encode =
      std::bind_front(retain_tokenizer_encode, tokenizer, &options, text.data(), text.size());
  std::size_t count = 0;
  ASSERT_TRUE(ok(encode(nullptr, 0, &count)));
  std::vector<Token> tokens(count);
  EXPECT_TRUE(fails(encode(tokens.data(), count - 1, &count), "tokens has a capacity",
                    RETAIN_ERROR_TOO_SMALL));
  ASSERT_TRUE(ok(encode(tokens.data(), count, &count)));
  EXPECT_EQ(tokens, expected);

  const Owned<retain_encoder> encoder(retain_encoder_destroy, retain_encoder_create, tokenizer,
                                      &options);
  for (int round = 0; round < 2; ++round) {
    tokens.clear();
    for (std::size_t i = 0; i <= text.size(); ++i) {
      const Token* certain = nullptr;
      ASSERT_TRUE(ok(i < text.size() ? retain_encoder_push(encoder, &text[i], 1, &certain, &count)
                                     : retain_encoder_finish(encoder, &certain, &count)));
      tokens.insert(tokens.end(), certain, certain + count);
    }
    EXPECT_EQ(tokens, expected);
  }

  const Owned<retain_decoder> decoder(retain_decoder_destroy, retain_decoder_create, tokenizer,
                                      nullptr);
  std::string decoded;
  const char* piece = nullptr;
  for (const Token token : std::span(tokens).first(tokens.size() - 2)) {
    ASSERT_TRUE(ok(retain_decoder_push(decoder, token, &piece, &count)));
    EXPECT_EQ(piece[count], '\0');
    decoded.append(piece, count);
  }
  ASSERT_TRUE(ok(retain_decoder_finish(decoder, &piece, nullptr)));
  EXPECT_EQ(decoded + piece, "Emma, naïve\0 and 歩\uFFFD"s);
  retain_tokenizer_info info = {.struct_size = sizeof info};
  ASSERT_TRUE(ok(retain_tokenizer_get_info(tokenizer, &info)));
  EXPECT_EQ(info.vocabulary, 1024);
}

TEST(CStream, GivesItsSamplerTheRecentTokensThatWereSavedWithoutOne) {
  const Model in_cpp = Model::load(small_model());
  const std::vector<Token> recent = {3, 1, 4};
  const std::vector<std::byte> bytes = save_state(Stream(in_cpp), {.recent = recent});
  const auto model = c_model(small_model());
  const auto stream = c_stream(model);
  const auto loaded = c_sampler(model, {0, 1.5, 8}), told = c_sampler(model, {0, 1.5, 8});
  ASSERT_TRUE(ok(retain_stream_load_buffer(stream, loaded, bytes.data(), bytes.size())));
  EXPECT_NE(saved(stream, loaded), saved(stream, told));
  ASSERT_TRUE(ok(retain_sampler_remember(told, recent.data(), recent.size())));
  EXPECT_EQ(saved(stream, loaded), saved(stream, told));
}

TEST(CContext, InTheCallersMemoryStillServesAfterACallThatWasTooLarge) {
  const auto model = c_model(small_model());
  const auto stream = c_stream(model);
  const std::vector<Token> tokens(40, 1);
  for (std::size_t count = 5; count <= tokens.size(); ++count) {
    Supply supply;
    const auto context = supply.context(model, 4);
    EXPECT_TRUE(fails(retain_stream_feed(stream, context, tokens.data(), count, nullptr),
                      "memory of context", RETAIN_ERROR_TOO_SMALL));
    EXPECT_TRUE(ok(retain_stream_feed(stream, context, tokens.data(), 4, nullptr))) << count;
  }
}

TEST(CWrongUse, OfAStreamNamesTheArgumentAndLeavesItAsItWas) {
  const auto model = c_model(small_model()), other = c_model(hybrid_model());
  const auto context = c_context();
  const auto stream = c_stream(model, {.undo = 1});
  const auto sampler = c_sampler(model, {.temperature = 1});
  const Token tokens[] = {1, 2, 1 << 20};
  ASSERT_TRUE(ok(retain_stream_feed(stream, context, tokens, 2, nullptr)));
  const std::string before = saved(stream, sampler);
  Floats floats(4096, NAN);
  const ModelInfo info = Model::load(small_model()).info();

  EXPECT_TRUE(fails(retain_stream_feed(stream, context, tokens, 3, nullptr), "tokens[2] is"));
  EXPECT_TRUE(fails(retain_stream_feed_vectors(stream, context, floats.data(), 1, nullptr),
                    "vectors holds 1"));
  EXPECT_TRUE(fails(retain_stream_feed_vectors(stream, context, floats.data(), info.width, nullptr),
                    "vectors holds NaN"));
  Supply supply;
  EXPECT_TRUE(fails(retain_stream_feed(stream, supply.context(model, 1), tokens, 2, nullptr),
                    "memory of context", RETAIN_ERROR_TOO_SMALL));
  EXPECT_TRUE(fails(retain_stream_undo(stream, 2), "count is 2"));
  EXPECT_TRUE(fails(retain_stream_copy(stream, c_stream(other)), "different models"));
  EXPECT_TRUE(fails(retain_stream_copy(stream, c_stream(model)), "differ in form, undo"));
  Token token = 0;
  EXPECT_TRUE(
      fails(retain_sampler_sample(sampler, floats.data(), info.vocabulary, &token), "logits"));
  EXPECT_TRUE(
      fails(retain_sampler_sample(sampler, floats.data(), 3, &token), "logits has a count of 3"));
  EXPECT_TRUE(fails(retain_sampler_copy(sampler, c_sampler(c_model(bundled_model()))),
                    "differ in their vocabulary"));
  EXPECT_TRUE(fails(retain_sampler_remember(sampler, tokens, 3), "tokens[2] is"));

  const auto foreign = c_stream(other);
  const retain_stream_item items[] = {{stream, tokens, 1, nullptr, 0},
                                      {foreign, tokens, 1, nullptr, 0}};
  EXPECT_TRUE(fails(retain_stream_feed_batch(context, items, 2, nullptr), "share one Model"));
  for (const std::size_t count : {0, 5}) {
    const retain_stream_outputs outputs = {sizeof outputs, floats.data(), count, nullptr, 0, 0};
    EXPECT_TRUE(fails(retain_stream_feed_batch(context, items, 1, &outputs), "logits"));
  }

  const std::string bytes = saved(foreign, c_sampler(other));
  EXPECT_TRUE(fails(retain_stream_load_buffer(stream, sampler, bytes.data(), bytes.size()),
                    "bytes: the buffer was saved from another model", RETAIN_ERROR_DATA));
  EXPECT_TRUE(fails(retain_stream_load_buffer(stream, sampler, before.data(), before.size() - 1),
                    "bytes: not a whole", RETAIN_ERROR_DATA));
  EXPECT_TRUE(fails(retain_stream_load(stream, sampler, "/no/such/file"), "path: cannot open",
                    RETAIN_ERROR_DATA));
  std::size_t size = 0;
  EXPECT_TRUE(fails(retain_stream_save_buffer(stream, sampler, floats.data(), 8, &size),
                    "bytes has a capacity of 8", RETAIN_ERROR_TOO_SMALL));
  EXPECT_EQ(size, before.size());
  EXPECT_EQ(saved(stream, sampler), before);
}

}  // namespace
}  // namespace retain::test
