#include "retain/state_file.hpp"

#include <sys/resource.h>

#include <csignal>

#include "base/files/hash.hpp"
#include "runtime/streams.hpp"

namespace retain::test {
namespace {

using Bytes = std::vector<std::byte>;
using Saving = PathTest;
RETAIN_IN_EVERY_FORM(Saving);

std::string as_text(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// `bytes` with the first `from` replaced, and the checksum that goes with that.
Bytes edited(const Bytes& bytes, const std::string& from, const std::string& to) {
  std::string text = as_text(bytes).substr(0, bytes.size() - 8);
  text.replace(text.find(from), from.size(), to);
  detail::Hash hash;
  hash.add(text);
  const std::uint64_t checksum = hash.value();
  text.append(reinterpret_cast<const char*>(&checksum), sizeof checksum);
  const auto result = std::as_bytes(std::span(text));
  return {result.begin(), result.end()};
}

Problem small_problem() {
  return {Spec::xpos_retention({.heads = 2, .key_dim = 6, .value_dim = 5}), 40};
}

/// That of version_1_operator.state. Its numbers are the same on every machine.
Problem kept_problem() {
  Spec spec = {.shape = {.heads = 2, .key_dim = 4, .value_dim = 3}};
  for (const double radians : {1.0, 0.01, 0.5, 0.02})
    spec.theta.push_back(Angle::from_radians(radians));
  spec.log_decay = {-0.01, -0.02, -0.03, -0.04};
  Problem problem(spec, 40);
  int count = 0;
  for (Floats* inputs : {&problem.q, &problem.k, &problem.v}) {
    for (float& number : *inputs) number = static_cast<float>(++count * 37 % 101 - 50) / 32;
  }
  problem.position = std::uint64_t{1} << 62;
  return problem;
}

State state_after(const Problem& problem, Index tokens) {
  Context context;
  State state = problem.start();
  Floats output = problem.blank_output();
  problem.feed(context, state, output, Form::chunkwise, 0, tokens);
  return state;
}

TEST_P(Saving, AStateGoesOnWithTheSameBitsFromBytesOrAFile) {
  Problem problem = small_problem();
  problem.position = (std::uint64_t{1} << 63) + 1;
  State state(problem.op, {.position = problem.position, .undo = 40});
  Floats output = problem.blank_output();
  problem.feed(context, state, output, form(), 0, 40);
  state.undo(17);
  const ScratchFolder folder;
  save_state(state, folder / "state");
  EXPECT_EQ(read_file(folder / "state"), as_text(save_state(state)));

  State from_file(Retention(problem.op.spec()));
  State from_bytes = state;
  load_state(from_file, folder / "state");
  load_state(from_bytes, save_state(state));
  EXPECT_EQ(from_bytes.undoable(), 0);
  for (State* branch : {&state, &from_file, &from_bytes}) {
    problem.feed(context, *branch, output, form(), 23, 17);
    const Outcome unbroken = problem.run(context, form(), {23, 17});
    EXPECT_TRUE(same_bits(output, unbroken.output));
    EXPECT_TRUE(same_bits(branch->matrix(), unbroken.matrix));
  }
}

TEST_P(Saving, AStreamGoesOnWithTheSameBitsFromAnyToken) {
  const Model model = Model::load(small_model());
  const ScratchFolder elsewhere;
  Stream loaded(Model::load(elsewhere.copy_model(small_model(), {{"eos_token_id", 7}})),
                {.form = form(), .undo = 12});
  Stream stream(model, {.form = form(), .undo = 3});
  for (const Token token : some_tokens(model, 20)) {
    load_state(loaded, save_state(stream));
    ASSERT_TRUE(go_on_alike(context, loaded, stream));
    loaded.feed(context, some_tokens(model, 12));
    loaded.undo(12);
    ASSERT_EQ(save_state(loaded), save_state(stream));
    stream.feed(context, {&token, 1});
  }
}

TEST(StateFile, OfEveryDialectGoesOnAfterABatchAndAnUndo) {
  Context context;
  for (const fs::path& folder : fs::directory_iterator(test_data() / "golden/models")) {
    const Model model = Model::load(folder);
    const std::vector<Token> tokens = some_tokens(model, 35);
    Stream stream(model, {.undo = 12});
    Stream neighbour(model);
    const std::vector<StreamItem> batch = {{&neighbour, std::span(tokens).first(23)},
                                           {&stream, tokens}};
    Stream::feed_batch(context, batch);
    stream.undo(12);
    Stream loaded(Model::load(folder));
    load_state(loaded, save_state(stream));
    EXPECT_TRUE(go_on_alike(context, stream, neighbour)) << folder;
    EXPECT_TRUE(go_on_alike(context, loaded, neighbour)) << folder;
  }
}

/// It was saved after the first 23 of the model's input_ids. It must never be made again.
TEST_P(Saving, TheFileOfTheFirstReleaseStillOpensOnEveryPathAndInEveryForm) {
  const Model model = Model::load(small_model());
  Stream stream(model, {.form = form()});
  const StreamExtras extras = load_state(stream, test_data() / "version_1.state");
  ASSERT_EQ(stream.position(), 23U);

  const std::vector<Token> tokens = input_ids(small_model() / "expected.safetensors");
  const Floats expected = expected_logits(small_model() / "expected.safetensors");
  const Index vocabulary = model.info().vocabulary;
  Floats logits(38 * vocabulary);
  std::ranges::copy(stream.feed(context, {}), logits.begin());
  stream.feed(context, std::span(tokens).subspan(23, 37), std::span(logits).subspan(vocabulary));
  EXPECT_LE(peak_error(logits, std::span(expected).subspan(22 * vocabulary, logits.size())),
            kLogitTolerance);

  const SamplerOptions options = {1.25, 4, 0.5, 40, 0.75, 0.125, ~std::uint64_t{0}};
  const SamplerState state = {9, {5, 6, 7, 8}};
  EXPECT_EQ(extras.sampler.value().options(), options);
  EXPECT_EQ(extras.sampler.value().state(), state);
  EXPECT_THAT(extras.notes, testing::ElementsAre(testing::Pair("text.stop.0", "\nUser:"),
                                                 testing::Pair("text.undecoded", "\xE6\xAD")));
}

/// It was saved after the first 19 tokens. It must never be made again.
TEST_P(Saving, AnOperatorsFileOfTheFirstReleaseStillOpens) {
  const Problem problem = kept_problem();
  State state(problem.op);
  load_state(state, test_data() / "version_1_operator.state");
  ASSERT_EQ(state.position(), problem.position + 19);
  Outcome outcome = problem.run(context, form());
  problem.feed(context, state, outcome.output, form(), 19, 21);
  outcome.matrix = state.matrix();
  EXPECT_TRUE(is_close(outcome, problem.truth()));
}

/// Users' states open only while these stay as they are. Add rows, and change none.
TEST(Fingerprint, OfEveryKeptModelIsAsInTheFirstRelease) {
  const std::map<std::string, std::string> expected = {
      {"austen", "94c24c7424d7bbc5"},
      {"early_xpos", "1781c9f8b00227fc"},
      {"falcon_h1_multipliers", "56f096fc21f6a8af"},
      {"fla_bf16_sharded", "0c067e5a8b862fdd"},
      {"fla_conv_layers", "5d4adb6de14bb672"},
      {"fla_default", "514c8620a317e00e"},
      {"fla_gqa_no_gate", "c8d97ecda3890187"},
      {"fla_hybrid_attention", "17afcbd8b6876a96"},
      {"fla_legacy_fused_mlp", "383e9482388c9e43"},
      {"granitemoehybrid_nope", "66842dfd9b9e09a3"},
      {"llama_biases_llama3", "1a12e261ce263c55"},
      {"mamba2_groups", "c6dcbaef8fabd200"},
      {"mistral_window", "bfa09caf45eaddad"},
      {"q4", "871a7477d8427786"},
      {"q8", "4d82d7ac79b6c377"},
      {"qwen2_yarn", "a26c05eb10abd5e3"},
      {"qwen3_5_vision", "56645464cead961d"},
      {"qwen3_tied", "d5338f0e04f215e3"},
      {"syncdoth_deepnorm_ffn", "bfa745c724e8e5ec"},
      {"syncdoth_ffn_subln", "baeedd0a0c66dfc4"},
      {"torchscale_default_init_deepnorm", "741ddd4943efe060"},
  };
  std::map<std::string, std::string> found;
  for (const char* folder : {"golden/models", "converted/version_1"}) {
    for (const fs::path& path : fs::directory_iterator(test_data() / folder)) {
      if (path.stem() != "logits") found[path.stem()] = Model::load(path).fingerprint();
    }
  }
  found["austen"] = Model::load(bundled_model()).fingerprint();
  EXPECT_EQ(found, expected);
}

TEST(StateFile, WithAnglesThatDifferInTheirLastBitsLoadsOnlyNearTheStart) {
  // The heads of the first share one row of angles, and those of the second do not.
  for (Problem problem : {small_problem(), kept_problem()}) {
    for (const std::uint64_t units : {std::uint64_t{256}, -std::uint64_t{256}}) {
      Spec spec = problem.op.spec();
      spec.theta.back().units += units;
      State state((Retention(spec)));
      problem.position = std::uint64_t{1} << 36;  // 2⁻²⁰ turns apart.
      load_state(state, save_state(state_after(problem, 5)));
      for (const int bits : {37, 62}) {
        problem.position = std::uint64_t{1} << bits;
        const Bytes bytes = save_state(state_after(problem, 5));
        EXPECT_TRUE(refuses([&] { load_state(state, bytes); }, "different angles"));
      }
      EXPECT_EQ(state.position(), (std::uint64_t{1} << 36) + 5);
    }
  }
}

TEST(StateFile, HoldsTheAnglesThatLayersAndHeadsShareOnce) {
  const ScratchFolder folder;
  Stream stream(Model::load(small_model()));
  Context context;
  stream.feed(context, some_tokens(stream.model(), 5));
  save_state(stream, folder / "state");
  const TensorFile file = TensorFile::load(folder / "state");
  const Tensor& theta = file.at("layers.0.retention.theta");
  EXPECT_EQ(theta.dims.front(), 1);
  EXPECT_NE(file.find("layers.1.retention.matrix"), nullptr);
  EXPECT_EQ(file.find("layers.1.retention.theta"), nullptr);

  std::string other(theta.bytes);
  other[6] ^= 1;
  const Bytes bytes = edited(save_state(stream), std::string(theta.bytes), other);
  EXPECT_TRUE(refuses([&] { load_state(stream, bytes); }, "different angles"));
}

TEST(StateFile, CarriesASamplerAndNotes) {
  Stream stream(Model::load(small_model()));
  EXPECT_FALSE(load_state(stream, save_state(stream)).sampler.has_value());
  StreamExtras extras;
  extras.sampler.emplace(SamplerOptions{1.1, 5, 0.7, 3, 0.9, 0.01, 42});
  extras.sampler->sample(normal(10, 1));
  extras.notes = {{"empty", ""}, {"any \"bytes\"", std::string("\0\xFF", 2)}};
  const StreamExtras loaded = load_state(stream, save_state(stream, extras));
  EXPECT_EQ(loaded.sampler.value().options(), extras.sampler->options());
  EXPECT_EQ(loaded.sampler.value().state(), extras.sampler->state());
  EXPECT_EQ(loaded.notes, extras.notes);

  extras.notes["\xFF"] = "";
  EXPECT_TRUE(refuses([&] { save_state(stream, extras); }, "ASCII"));
}

TEST(StateFile, EveryCutAndEveryAlteredByteIsRefusedAndChangesNothing) {
  const Problem problem = small_problem();
  const Bytes bytes = save_state(state_after(problem, 19));
  State state = state_after(problem, 3);
  const Bytes before = save_state(state);
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    ASSERT_TRUE(refuses([&] { load_state(state, std::span(bytes).first(i)); }, "not a whole")) << i;
    for (const int flip : {0x01, 0x2A, 0x80}) {  // The second turns padding into a line break.
      Bytes altered = bytes;
      altered[i] ^= static_cast<std::byte>(flip);
      ASSERT_TRUE(refuses([&] { load_state(state, altered); }, "the buffer")) << i;
    }
  }
  Bytes longer = bytes;
  longer.push_back({});
  EXPECT_TRUE(refuses([&] { load_state(state, longer); }, "checksum"));
  EXPECT_EQ(save_state(state), before);
}

TEST(StateFile, OfANewerVersionOrWithWrongTensorsIsRefusedAndChangesNothing) {
  Context context;
  Stream stream(Model::load(small_model()));
  StreamExtras extras;
  extras.sampler.emplace(SamplerOptions{.top_p = 0.75});
  const Bytes bytes = save_state(stream, extras);
  stream.feed(context, some_tokens(stream.model(), 5));
  const Stream before = stream;
  const auto loading = [&](const std::string& from, const std::string& to) {
    return [&, from, to] { load_state(stream, edited(bytes, from, to)); };
  };
  EXPECT_TRUE(refuses(loading(R"(_version":"1)", R"(_version":"3)"), "version 3"));
  EXPECT_TRUE(refuses(loading("hidden", "hiddeN"), "no tensor hidden"));
  EXPECT_TRUE(refuses(loading("U64", "F64"), "must be U64"));
  EXPECT_TRUE(refuses(loading(",0,", ",1,"), "shape"));
  EXPECT_TRUE(refuses(loading("\xE8\x3F", "\xE8\x40"), "the buffer: top_p"));
  EXPECT_TRUE(go_on_alike(context, stream, before));
}

TEST(StateFile, OfAnotherOperatorIsRefused) {
  const Problem problem = small_problem();
  const Bytes bytes = save_state(state_after(problem, 5));
  std::vector<Spec> others(4, problem.op.spec());
  others[0].layout = PairLayout::half;
  others[1].theta.back() = Angle::from_radians(1);
  others[2].log_decay.back() *= 1.001;
  others[3].shape.kv_heads = 1;
  for (const Spec& other : others) {
    State state((Retention(other)));
    EXPECT_TRUE(refuses([&] { load_state(state, bytes); }, "another operator"));
  }
  Stream stream(Model::load(small_model()));
  EXPECT_TRUE(refuses([&] { load_state(stream, bytes); }, "of one operator, not of this model"));
}

TEST(StateFile, OfAModelThatDiffersInOneNumberOfAnyTensorIsRefused) {
  const Bytes bytes = save_state(Stream(Model::load(bundled_model())));
  const TensorFile weights = TensorFile::load(bundled_model() / "model.safetensors");
  const ScratchFolder folder;
  folder.copy_model(bundled_model());
  for (const auto& [name, tensor] : weights.tensors) {
    if (name.find("layers.") != std::string::npos && name.find(".3.") == std::string::npos)
      continue;
    std::string changed(tensor.bytes);
    changed[changed.size() - 2] ^= 1;
    TensorFile tuned = weights;
    tuned.tensors[name].bytes = changed;
    write_tensors(tuned, folder / "model.safetensors");
    Stream stream(Model::load(folder.path()));
    EXPECT_TRUE(refuses([&] { load_state(stream, bytes); }, "another model")) << name;
  }
}

/// Saves with room for only part of the file, and ends the process.
void save_onto_a_full_disk(const State& state, const fs::path& path, void (*on_signal)(int)) {
  const rlimit small = {512, 512};
  const rlimit none = {0, 0};
  setrlimit(RLIMIT_FSIZE, &small);
  setrlimit(RLIMIT_CORE, &none);
  std::signal(SIGXFSZ, on_signal);
  std::_Exit(refuses([&] { save_state(state, path); }, "File too large") ? 0 : 1);
}

TEST(StateFileDeathTest, AFullDiskOrACrashLeavesTheEarlierFileWhole) {
  const Problem problem = small_problem();
  const ScratchFolder folder;
  const fs::path path = folder / "state";
  save_state(state_after(problem, 3), path);
  const std::string earlier = read_file(path);
  const State later = state_after(problem, 9);
  EXPECT_EXIT(save_onto_a_full_disk(later, path, SIG_IGN), testing::ExitedWithCode(0), "");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
  EXPECT_EXIT(save_onto_a_full_disk(later, path, SIG_DFL), testing::KilledBySignal(SIGXFSZ), "");
  EXPECT_EQ(read_file(path), earlier);
}

}  // namespace
}  // namespace retain::test
