#include "model/forward.hpp"

#include "backend/cpu/cpu_device.hpp"
#include "import/dialects/own.hpp"
#include "model/plain_model.hpp"
#include "retain/state_file.hpp"
#include "support/logits.hpp"

namespace retain::test {
namespace {

using detail::data_of;
using detail::ForwardPass;
using detail::ModelData;
using detail::Segment;
using detail::StreamMasks;
using detail::StreamMemory;

using Options = PathTest;
RETAIN_IN_EVERY_FORM(Options);
using Forward = PathTest;
RETAIN_ON_EVERY_PATH(Forward);

// Those of PlainModel.
constexpr Index kVocabulary = 37;
constexpr Index kWidth = 22;

std::vector<Token> ids_from_seed(Index count, Index seed = 0) {
  std::vector<Token> tokens(count);
  for (Index t = 0; t < count; ++t) {
    tokens[t] = static_cast<Token>((t * t + 5 * t + seed) % kVocabulary);
  }
  return tokens;
}

/// The logits of all rows.
Floats all_logits(Context& context, const ModelData& model, const std::vector<Segment>& segments) {
  detail::CpuDevice device(context);
  ForwardPass pass(model, device, 400, Form::chunkwise);
  const detail::Activations hidden = pass.run(segments);
  Floats logits(hidden.count * model.info().vocabulary);
  pass.predict(hidden, logits.data());
  return logits;
}

Floats run_alone(Context& context, const ModelData& model, std::span<const Token> tokens) {
  StreamMemory memory((StreamMasks(model)));
  return all_logits(context, model, {{&memory, tokens}});
}

TEST_P(Options, EachComputesItsDefinition) {
  const std::vector<Token> tokens = ids_from_seed(40);
  for (const char* options : kOptionSets) {
    const PlainModel plain(options);
    EXPECT_LE(peak_error(logits_of(context, plain.model(), tokens, form()), plain.logits(tokens)),
              kTolerance)
        << options;
  }
}

TEST_P(Forward, GivesEachStreamItsOwnBitsHoweverCutBatchedOrThreaded) {
  constexpr Index kStreams = 37;  // More than go to the operator at once.
  nlohmann::json options = nlohmann::json::parse(kEverything);
  options["intermediate_size"] = 300;  // Enough for the threads to share.
  const PlainModel plain(options.dump());
  const ModelData& model = data_of(plain.model());
  std::vector<std::vector<Token>> tokens;
  std::vector<Floats> alone;
  for (Index i = 0; i < kStreams; ++i) {
    tokens.push_back(ids_from_seed(60, i));
    alone.push_back(run_alone(context, model, tokens[i]));
  }

  Context threaded = make_context(3);
  std::vector<StreamMemory> memories(kStreams, StreamMemory(StreamMasks(model)));
  for (Index call = 0; call < 6; ++call) {
    std::vector<Segment> segments;
    Floats expected;
    for (Index i = 0; i < kStreams; ++i) {
      const auto done = static_cast<Index>(memories[i].position());
      const Index count = (7 * i + 3 * call) % 11;
      segments.push_back({&memories[i], std::span(tokens[i]).subspan(done, count)});
      expected.insert(expected.end(), alone[i].begin() + done * kVocabulary,
                      alone[i].begin() + (done + count) * kVocabulary);
    }
    ASSERT_TRUE(same_bits(all_logits(threaded, model, segments), expected)) << call;
  }
  EXPECT_TRUE(all_logits(threaded, model, {}).empty());
}

TEST_P(Forward, VectorsTakeThePlaceOfTheEmbeddingsRows) {
  const PlainModel plain(kEverything);
  const ModelData& model = data_of(plain.model());
  const std::vector<Token> tokens = ids_from_seed(9);
  Floats vectors(tokens.size() * kWidth);
  for (std::size_t t = 0; t < tokens.size(); ++t) {
    detail::copy_row(model.embedding, tokens[t], &vectors[t * kWidth]);
  }
  StreamMemory first((StreamMasks(model)));
  StreamMemory second = first;
  const Floats both =
      all_logits(context, model, {{.memory = &first, .vectors = vectors}, {&second, tokens}});
  EXPECT_TRUE(
      same_bits(std::span(both).first(9 * kVocabulary), std::span(both).subspan(9 * kVocabulary)));
}

TEST_P(Forward, AConvolutionsTailReachesAsFarBackAsAskedAndNeedsNoReset) {
  const PlainModel plain(kEverything);
  const ModelData& model = data_of(plain.model());
  const std::vector<Token> tokens = ids_from_seed(30);
  const Floats whole = run_alone(context, model, tokens);
  StreamMemory memory(StreamMasks(model), 5);
  for (Index layer = 0; layer < model.info().layers; ++layer) {
    const Index part = StreamMemory::first_part(model, {layer}) + 1;
    std::ranges::fill(memory.held<detail::ConvolutionTail>(part).floats, NAN);
  }
  all_logits(context, model, {{&memory, std::span(tokens).first(20)}});
  all_logits(context, model, {{&memory, ids_from_seed(5, 1)}});
  memory.undo(5);
  EXPECT_TRUE(same_bits(all_logits(context, model, {{&memory, std::span(tokens).subspan(20)}}),
                        std::span(whole).subspan(20 * kVocabulary)));
}

TEST(Observer, SeesEachLayersInputsBeforeItsStateMoves) {
  const PlainModel plain(kEverything);
  const ModelData& model = data_of(plain.model());
  const std::vector<Token> tokens = ids_from_seed(5);
  StreamMemory memory((StreamMasks(model)));
  const Segment segment = {&memory, tokens};
  const auto state_of = [&](Index layer) -> State& {
    return memory.held<State>(StreamMemory::first_part(model, {layer}));
  };
  std::vector<State> replayed;
  Context context;
  Context other;
  detail::CpuDevice device(context);
  ForwardPass(model, device, 5, Form::chunkwise)
      .run({&segment, 1}, [&](const detail::Mixer& mixer, RetentionItem item) {
        EXPECT_EQ(mixer.place.layer, std::ssize(replayed));
        const Extents size = item.out.extents;
        Floats out(size.heads * size.tokens * size.channels);
        item.state = &replayed.emplace_back(state_of(mixer.place.layer));
        item.out = {out.data(), size};
        mixer.op->retention()->run(other, {&item, 1});
      });
  ASSERT_EQ(replayed.size(), 2U);
  EXPECT_EQ(save_state(replayed[1]), save_state(state_of(1)));
}

/// Writes a model out as a directory in our own dialect, and loads that.
void expect_round_trip(const Model& model) {
  const ModelData& description = data_of(model);
  const ScratchFolder folder;
  TensorFile file;
  for (const auto& matrix : description.matrices) file.tensors[matrix.name] = matrix.tensor;
  for (const auto& [name, tensor] : description.tensors) file.tensors[name] = tensor;
  write_tensors(file, folder / "model.safetensors");
  write_file(folder / "config.json", own_config(description));

  const Model copy = Model::load(folder.path());
  Context context;
  EXPECT_TRUE(same_bits(logits_of(context, copy, ids_from_seed(20)),
                        logits_of(context, model, ids_from_seed(20))));
  EXPECT_EQ(copy.spec(1), model.spec(1));
  EXPECT_EQ(copy.attention_options(1), model.attention_options(1));
  EXPECT_EQ(copy.info().parameters, model.info().parameters);
  EXPECT_EQ(copy.info().begin_token, model.info().begin_token);
  EXPECT_EQ(copy.info().end_tokens, model.info().end_tokens);
  EXPECT_EQ(copy.info().trained_length, model.info().trained_length);
}

TEST(OwnDialect, HoldsEveryOptionAndEveryOtherDialect) {
  for (const char* options : kOptionSets) {
    SCOPED_TRACE(options);
    expect_round_trip(PlainModel(options).model());
  }
  for (const fs::path& folder : fs::directory_iterator(golden() / "models")) {
    SCOPED_TRACE(folder);
    expect_round_trip(Model::load(folder));
  }
}

TEST(OwnDialect, WritesTheKeysThatItWasGivenAndNoDefault) {
  for (const char* options : kOptionSets) {
    auto written = nlohmann::json::parse(own_config(data_of(PlainModel(options).model())));
    auto expected = nlohmann::json::parse(own_config(data_of(PlainModel("{}").model())));
    EXPECT_EQ(expected.size(), 9U);
    expected.merge_patch(nlohmann::json::parse(options));
    EXPECT_EQ(written, expected);
  }
}

}  // namespace
}  // namespace retain::test
