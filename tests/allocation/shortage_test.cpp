// Memory runs out at one allocation of a call after another.
#include "allocation/allocator.hpp"
#include "retain/convert.hpp"
#include "retain/retain.h"
#include "retain/retain.hpp"
#include "runtime/streams.hpp"

namespace retain::test {
namespace {

using testing::ContainsRegex;

/// Makes `call` on a subject from `make`, with a failure at each of its allocations in turn, or at
/// 200 spread over them. After an error, `look` must see what it saw before; and after a second
/// try, what it sees when nothing fails.
template <class Make, class Call, class Look>
void run_short_of_memory(const Make& make, const Call& call, const Look& look) {
  const auto before = look(*make());
  const auto whole = make();
  const long start = allocations;
  call(*whole);
  const long needed = allocations - start;
  const auto after = look(*whole);
  long errors = 0;
  for (long granted = 0; granted < needed; granted += 1 + needed / 200) {
    for (const bool lasts : {false, true}) {
      SCOPED_TRACE(detail::concat("allocation ", granted, lasts ? " and all later ones" : ""));
      const auto subject = make();
      bool has_failed = true;
      try {
        const Shortage shortage(granted, lasts);
        call(*subject);
        has_failed = false;
      } catch (const std::exception& error) {
        ASSERT_THAT(error.what(), ContainsRegex("bad_alloc|memory"));
      }
      if (has_failed) {
        ++errors;
        ASSERT_TRUE(look(*subject) == before);
        call(*subject);
      }
      ASSERT_TRUE(look(*subject) == after);
    }
  }
  EXPECT_GT(errors, 0);
}

/// For a call that makes something.
template <class Load>
void load_short_of_memory(const Load& load) {
  run_short_of_memory([] { return std::make_unique<Index>(); }, [&](Index& size) { size = load(); },
                      [](Index size) { return size; });
}

fs::path converted_model() { return test_data() / "converted/version_1/q8.safetensors"; }

/// Its context is new, so that a call has to grow that too.
template <class Subject>
struct Running {
  explicit Running(Subject made) : subject(std::move(made)) {}

  Context context;
  Subject subject;
};

template <class Call>
void change_stream_short_of_memory(const Model& model, const Call& call) {
  const auto make = [&] {
    auto running = std::make_unique<Running<Stream>>(Stream(model, {.undo = 4}));
    Context other;
    running->subject.feed(other, some_tokens(model, 7));
    return running;
  };
  run_short_of_memory(
      make, [&](Running<Stream>& r) { call(r.context, r.subject); },
      [](Running<Stream>& r) { return std::pair(save_state(r.subject), r.subject.undoable()); });
}

TEST(ShortOfMemory, AStreamIsAsItWasAfterAFeedAnAssignmentOrALoad) {
  for (const Model& model :
       {Model::load(small_model()), Model::load(checkpoint("fla_hybrid_attention"))}) {
    const std::vector<Token> tokens = some_tokens(model, 100);
    Context context;
    Stream further(model);
    further.feed(context, tokens);
    const std::vector<std::byte> saved = save_state(further, {.sampler = Sampler()});
    const Stream fresh(model);

    change_stream_short_of_memory(model, [&](Context& c, Stream& s) { s.feed(c, tokens); });
    change_stream_short_of_memory(model, [&](Context& /*c*/, Stream& s) { s = fresh; });
    change_stream_short_of_memory(model, [&](Context& /*c*/, Stream& s) { load_state(s, saved); });
  }
}

TEST(ShortOfMemory, ASessionIsAsItWasAfterAFeedAnUndoAPromptOrAStep) {
  const Model model = Model::load(converted_model());
  const std::vector<Token> tokens = some_tokens(model, 30);
  const GenerateOptions options = {.sampling = {.seed = 1},
                                   .stop = {{"a stop string of some length"}}};
  const auto ignore = [](std::string_view /*text*/) {};
  const auto make = [&] {
    auto running = std::make_unique<Running<Session>>(Session(model, {.stream = {.undo = 4}}));
    Context other;
    running->subject.generate(other, some_tokens(model, 7), options);
    running->subject.step(other, ignore);
    return running;
  };
  const auto change = [&](const std::function<void(Context&, Session&)>& call) {
    run_short_of_memory(
        make, [&](Running<Session>& r) { call(r.context, r.subject); },
        [](Running<Session>& r) {
          return std::pair(r.subject.save(), r.subject.stream().undoable());
        });
  };
  change([&](Context& c, Session& s) { s.feed(c, tokens); });
  change([&](Context& /*c*/, Session& s) { s.undo(3); });
  change([&](Context& c, Session& s) { s.generate(c, tokens, options); });
  change([&](Context& c, Session& s) { s.step(c, ignore); });
}

TEST(ShortOfMemory, ASamplerAnEncoderAndADecoderAreAsTheyWere) {
  const Sampler sampler({.seed = 1}, {.recent = {1, 2}});
  const Floats logits = normal(50, 1);
  run_short_of_memory([&] { return std::make_unique<Sampler>(sampler); },
                      [&](Sampler& copy) { copy.sample(logits); },
                      [](const Sampler& copy) { return copy.state(); });

  const Tokenizer tokenizer = Tokenizer::load(bundled_model());
  struct Encoding {
    TextEncoder encoder;
    std::vector<Token> tokens = {};
  };
  const auto make = [&] {
    auto encoding = std::make_unique<Encoding>(Encoding{TextEncoder(tokenizer)});
    encoding->encoder.push("It is a tr", encoding->tokens);
    return encoding;
  };
  run_short_of_memory(
      make, [](Encoding& e) { e.encoder.push("uth universally acknowledged, that", e.tokens); },
      [](const Encoding& e) { return e.tokens; });

  const DecoderState invalid = {.held = std::string(20, '\xFF')};
  run_short_of_memory([&] { return std::make_unique<TextDecoder>(tokenizer, invalid); },
                      [](TextDecoder& decoder) { decoder.push(300); },
                      [](const TextDecoder& decoder) {
                        return std::pair(decoder.state().held, decoder.state().is_at_start);
                      });
}

template <class Write>
void replace_file_short_of_memory(const fs::path& earlier, const Write& write) {
  const ScratchFolder folder;
  const auto make = [&] {
    write_file(folder / "file", read_file(earlier));
    return std::make_unique<fs::path>(folder / "file");
  };
  run_short_of_memory(make, write, [&](const fs::path& path) {
    return std::pair(read_file(path), std::distance(fs::directory_iterator(folder.path()), {}));
  });
}

TEST(ShortOfMemory, SavingOrConvertingLeavesTheEarlierFileAndNothingElse) {
  const Model model = Model::load(checkpoint("fla_hybrid_attention"));
  const Stream stream(model);
  const ScratchFolder folder;
  save_state(Stream(Model::load(small_model())), folder / "state");
  replace_file_short_of_memory(folder / "state",
                               [&](const fs::path& path) { save_state(stream, path); });
  Context context;
  replace_file_short_of_memory(converted_model(), [&](const fs::path& path) {
    retain::convert(context, model, path,
                    {.weights = WeightType::q8, .keeps_tokenizer = false, .calibrates = false});
  });
}

TEST(ShortOfMemory, LoadingAModelOrATokenizerIsAnErrorLikeAnyOther) {
  for (const fs::path& path : {checkpoint("fla_hybrid_attention"), converted_model(),
                               test_data() / "golden/models/fla_bf16_sharded"}) {
    load_short_of_memory([&] { return std::ssize(save_state(Stream(Model::load(path)))); });
  }
  const fs::path path = test_data() / "tokenizers/llama.json";
  load_short_of_memory([&] { return Tokenizer::load(path).vocabulary(); });
}

TEST(ShortOfMemory, CGetsAStatusAndAMessage) {
  const fs::path path = converted_model();
  retain_model* model = nullptr;
  retain_status status = RETAIN_OK;
  {
    const Shortage shortage(50, true);
    status = retain_model_load(path.c_str(), &model);
  }
  EXPECT_EQ(status, RETAIN_ERROR_NO_MEMORY);
  EXPECT_STREQ(retain_last_error(), "retain_model_load: out of memory");
  EXPECT_EQ(model, nullptr);
}

}  // namespace
}  // namespace retain::test
