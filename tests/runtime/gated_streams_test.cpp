// Streams of models with gates, convolutions and mixers side by side.
#include <cmath>

#include "model/changed.hpp"
#include "model/plain_model.hpp"
#include "retain/inspect.hpp"
#include "retain/state_file.hpp"
#include "runtime/streams.hpp"

namespace retain::test {
namespace {

constexpr std::array kGatedModels = {"mamba2_groups", "granitemoehybrid_nope",
                                     "falcon_h1_multipliers", "qwen3_5_vision"};

using GatedStreams = PathTest;
RETAIN_IN_EVERY_FORM(GatedStreams);
using GatedBits = PathTest;
RETAIN_ON_EVERY_PATH(GatedBits);

TEST_P(GatedBits, DoNotDependOnCutsOrThreads) {
  Context threaded = make_context(3);
  // The first is wide enough for the threads to share its convolution and its gates.
  std::vector<Model> models = {PlainModel(R"({"format_version": 4, "value_dim": 70, "skip": true,
      "convolution_taps": 4, "decay_gate": true, "step_scales_value": true, "delta_rule": true,
      "qk_norm": "l2", "num_qk_heads": 2, "norm_groups": 2, "num_hidden_layers": 1})")
                                   .model()};
  for (const char* name : kGatedModels) models.push_back(Model::load(checkpoint(name)));
  for (const Model& model : models) {
    const Index vocabulary = model.info().vocabulary;
    const std::vector<Token> tokens = some_tokens(model, 207);  // More than one pass.
    const Floats whole = logits_of(context, model, tokens);
    for (const Index piece : {1, 23, 207}) {
      Stream stream(model);
      Floats logits(whole.size());
      for (Index first = 0; first < 207; first += piece) {
        stream.feed(threaded, std::span(tokens).subspan(first, piece),
                    std::span(logits).subspan(first * vocabulary, piece * vocabulary));
      }
      EXPECT_TRUE(same_bits(logits, whole)) << model.info().dialect << " in pieces of " << piece;
    }
  }
}

TEST_P(GatedStreams, KeepTheConvolutionsTailThroughUndoForkSaveAndBatch) {
  for (const char* name : kGatedModels) {
    const Model model = Model::load(checkpoint(name));
    const std::vector<Token> detour = some_tokens(model, 20, 1);
    for (Index count = 0; count <= 5; ++count) {
      SCOPED_TRACE(testing::Message() << name << " after " << count);
      const std::vector<Token> tokens = some_tokens(model, count);
      const StreamOptions options = {.form = form(), .undo = 20};
      Stream plain(model, options);
      plain.feed(context, tokens);

      Stream batched(model, options);
      Stream neighbour(model, options);
      Stream::feed_batch(context,
                         std::vector<StreamItem>{{&neighbour, detour}, {&batched, tokens}});
      Stream undone = batched;
      undone.feed(context, detour);
      Stream fork = undone;
      Stream loaded = undone;
      undone.undo(20);
      fork = plain;
      load_state(loaded, save_state(undone));
      for (const Stream* stream : {&batched, &undone, &fork, &loaded}) {
        EXPECT_TRUE(go_on_alike(context, *stream, plain));
      }
    }
  }
}

TEST(GatedHybrids, KeepTokensBesideAWindowInAFixedSize) {
  Context context;
  for (const char* name : std::span(kGatedModels).subspan(1)) {
    SCOPED_TRACE(name);
    const Model model = Model::load(checkpoint(name));
    const Index vocabulary = model.info().vocabulary;
    const std::vector<Token> tokens = some_tokens(model, 150);
    const Floats causal = logits_of(context, model, tokens);
    Stream stream(model.with_mask(Mask::window, 9), {.keep = 3});
    const std::size_t bytes = stream.bytes();
    Floats logits(causal.size());
    stream.feed(context, tokens, logits);
    EXPECT_EQ(stream.bytes(), bytes);
    const auto error_at = [&](Index token) {
      return peak_error(std::span(logits).subspan(token * vocabulary, vocabulary),
                        std::span(causal).subspan(token * vocabulary, vocabulary));
    };
    EXPECT_LE(error_at(11), kTolerance);
    EXPECT_GT(error_at(12), 10 * kTolerance);

    Stream loaded(model);
    load_state(loaded, save_state(stream));
    EXPECT_EQ(loaded.sight(), (Sight{3, 9}));
    EXPECT_TRUE(go_on_alike(context, loaded, stream));
    Stream past_its_length(with_trained_length(model, 12), {.keep = 3});
    past_its_length.feed(context, tokens);
    EXPECT_TRUE(go_on_alike(context, past_its_length, stream));
  }
}

/// Sets the last number of the tensors whose names end with `ending`.
Change with_last(const std::string& ending, float number) {
  return [=](Tensors& tensors) {
    for (auto& [name, tensor] : tensors) {
      if (!name.ends_with(ending)) continue;
      Floats values = tensor.floats();
      values.back() = number;
      tensor = make_tensor(name, tensor.dims, values);
    }
  };
}

TEST_P(GatedStreams, ShowANaNGateInTheirLogitsAndTakeAnInfiniteOne) {
  const auto logits_with = [&](const char* name, const char* tensor, float number) {
    const Model model = changed(checkpoint(name), "{}", with_last(tensor, number));
    return logits_of(context, model, some_tokens(model, 20), form());
  };
  const auto is_nan = [](float x) { return std::isnan(x); };
  const auto is_finite = [](float x) { return std::isfinite(x); };
  for (const char* name : kGatedModels) {
    SCOPED_TRACE(name);
    EXPECT_TRUE(std::ranges::all_of(logits_with(name, "dt_bias", NAN), is_nan));
    EXPECT_TRUE(std::ranges::all_of(logits_with(name, "dt_bias", -INFINITY), is_finite));
    EXPECT_TRUE(std::ranges::all_of(logits_with(name, "A_log", INFINITY), is_finite));
    EXPECT_TRUE(std::ranges::all_of(logits_with(name, "A_log", -INFINITY), is_finite));
  }
  const char* qwen = kGatedModels.back();
  EXPECT_TRUE(std::ranges::all_of(logits_with(qwen, "in_proj_b.weight", NAN), is_nan));
  EXPECT_TRUE(std::ranges::all_of(logits_with(qwen, "in_proj_b.weight", INFINITY), is_finite));
  EXPECT_TRUE(std::ranges::all_of(logits_with(qwen, "dt_bias", INFINITY), is_finite));
}

/// Each was saved after the first 23 of its model's input_ids. They must never be made again.
TEST_P(GatedStreams, GoOnFromTheFilesOfTheirFirstRelease) {
  for (const auto& [file, name] : {std::pair{"gated_side.state", "falcon_h1_multipliers"},
                                   {"gated_delta.state", "qwen3_5_vision"}}) {
    const Model model = Model::load(checkpoint(name));
    Stream stream(model, {.form = form()});
    load_state(stream, test_data() / file);
    EXPECT_THAT(inspect_file(test_data() / file).value(),
                testing::Contains(testing::ElementsAre("layers", "2")));
    const std::vector<Token> tokens = input_ids(checkpoint(name) / "expected.safetensors");
    const Floats expected = expected_logits(checkpoint(name) / "expected.safetensors");
    Floats logits(17 * model.info().vocabulary);
    stream.feed(context, std::span(tokens).subspan(23), logits);
    EXPECT_LE(peak_error(logits, std::span(expected).last(logits.size())), kLogitTolerance) << name;
  }
}

}  // namespace
}  // namespace retain::test
