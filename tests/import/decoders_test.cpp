// How Llama and its kin are read. logits_test.cpp and tests/python hold them to transformers.
#include "import/dialects/own.hpp"
#include "model/changed.hpp"
#include "retain/convert.hpp"

namespace retain::test {
namespace {

using Refusals = std::map<std::string, std::string>;

fs::path llama() { return checkpoint("llama_biases_llama3"); }
fs::path mistral() { return checkpoint("mistral_window"); }
fs::path qwen2() { return checkpoint("qwen2_yarn"); }
fs::path qwen3() { return checkpoint("qwen3_tied"); }

Model with_generation_config(const fs::path& model, const std::string& text) {
  const ScratchFolder folder;
  folder.copy_model(model);
  write_file(folder / "generation_config.json", text);
  return Model::load(folder.path());
}

Model converted_copy(const Model& model) {
  const ScratchFolder folder;
  Context context;
  retain::convert(context, model, folder / "file",
                  {.weights = WeightType::f32, .keeps_tokenizer = false});
  return Model::load(folder / "file");
}

int version_written_for(const Model& model) {
  return nlohmann::json::parse(own_config(data_of(model)))["format_version"];
}

TEST(Decoders, AreNamedByTheirModelType) {
  for (const fs::path& model : {llama(), mistral(), qwen2(), qwen3()}) {
    EXPECT_THAT(model.filename().native(),
                testing::StartsWith(Model::load(model).info().dialect + "_"));
  }
}

TEST(Decoders, HaveTheirOwnWindows) {
  EXPECT_EQ(Model::load(llama()).attention_options(1), AttentionOptions{});
  EXPECT_EQ(Model::load(mistral()).attention_options(0), (AttentionOptions{Mask::window, 9}));
  EXPECT_EQ(changed(mistral(), R"({"sliding_window": null})").attention_options(1),
            (AttentionOptions{Mask::window, 4096}));
  for (const char* patch : {"{}", R"({"layer_types": null})"}) {
    EXPECT_EQ(changed(qwen2(), patch).attention_options(0), AttentionOptions{});
    EXPECT_EQ(changed(qwen2(), patch).attention_options(1), (AttentionOptions{Mask::window, 7}));
  }
}

TEST(Decoders, KnowTheLengthThatTheyAreMeantFor) {
  EXPECT_EQ(Model::load(fla()).info().trained_length, std::nullopt);
  EXPECT_EQ(Model::load(llama()).info().trained_length, 2048);
  EXPECT_EQ(Model::load(qwen2()).info().trained_length, 4 * 512);
  const auto length = [](const fs::path& model, const char* patch) {
    return changed(model, patch).info().trained_length;
  };
  EXPECT_EQ(length(qwen2(), R"({"max_position_embeddings": 2048})"), 2048);
  EXPECT_EQ(length(qwen2(), R"({"rope_scaling": null})"), 512);
  EXPECT_EQ(length(llama(), R"({"rope_parameters": {"factor": 64}})"), 2048);
  EXPECT_EQ(length(qwen3(), R"({"rope_parameters": {"rope_type": "linear", "factor": 2}})"), 65536);
  EXPECT_EQ(length(mistral(), R"({"max_position_embeddings": null})"), 131072);
}

TEST(Decoders, TakeWhatChangesNothing) {
  for (const char* patch : {
           R"({"architectures": null, "rope_interleaved": false, "partial_rotary_factor": 1.0})",
           R"({"architectures": ["FSDPLlamaForCausalLM"], "pretraining_tp": 2})",
           R"({"auto_map": {"AutoTokenizer": ["their.Tokenizer", null]}, "rope_scaling": {}})",
           R"({"rope_theta": 500, "rope_parameters": {"rope_theta": null}})",
           R"({"rope_theta": 7, "head_dim": null})",
       }) {
    EXPECT_TRUE(computes_as(changed(llama(), patch), llama())) << patch;
  }
}

TEST(Decoders, RefuseByNameWhatIsNotComputed) {
  for (const auto& [patch, part] : Refusals{
           {R"({"quantization_config": {"bits": 4}})", "quantization_config"},
           {R"({"architectures": ["Qwen2ForSequenceClassification"]})", "SequenceClassification"},
           {R"({"auto_map": {"AutoModelForCausalLM": "their.Model"}})", "auto_map.AutoModelFor"},
           {R"({"model_type": "qwen2_moe"})", "qwen2_moe"},
           {R"({"rope_interleaved": true})", "rope_interleaved is true"},
           {R"({"is_causal": false})", "is_causal is false"},
           {R"({"per_layer_config": {"1": {"head_dim": 4}}})", "per_layer_config"},
           {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor is 0.5"},
           {R"({"rope_scaling": {"partial_rotary_factor": 0.5}})", "partial_rotary_factor"},
           {R"({"rope_scaling": {"rope_type": "dynamic"}})", R"(rope_type is "dynamic")"},
           {R"({"rope_scaling": {"rope_type": null, "type": "longrope"}})", "longrope"},
           {R"({"rope_scaling": {"rope_type": "mrope"}})", "mrope"},
           {R"({"rope_scaling": {"full_attention": {}}})", "rope_scaling.full_attention"},
           {R"({"layer_types": ["full_attention", "chunked_attention"]})", "chunked_attention"},
           {R"({"hidden_act": "mish"})", "hidden_act"},
       }) {
    EXPECT_TRUE(refuses_change(qwen2(), patch, part)) << patch;
  }
}

TEST(Decoders, RefuseByNameWhatIsNotValid) {
  for (const auto& [patch, part] : Refusals{
           {R"({"layer_types": ["full_attention"]})", "there are 2 layers"},
           {R"({"use_sliding_window": false})", "use_sliding_window is not true"},
           {R"({"sliding_window": 0})", "sliding_window is 0"},
           {R"({"max_position_embeddings": 0})", "max_position_embeddings is 0"},
           {R"({"num_key_value_heads": 3})", "kv_heads (3)"},
           {R"({"head_dim": 7})", "must be even"},
           {R"({"rope_theta": 1})", "rope_theta is 1"},
           {R"({"rope_parameters": {"rope_theta": 1e6}})", "rope_scaling overrules it"},
           {R"({"rope_scaling": {"factor": 0}})", "factor is 0"},
           {R"({"rope_scaling": {"rope_type": "linear", "factor": null}})", "factor is missing"},
           {R"({"rope_scaling": {"rope_type": "llama3"}})", "low_freq_factor is missing"},
       }) {
    EXPECT_TRUE(refuses_change(qwen2(), patch, part)) << patch;
  }
}

TEST(Decoders, AreRefusedBeforeTheirWeightsAreLookedFor) {
  const ScratchFolder folder;
  write_file(folder / "config.json",
             R"({"model_type": "llama", "rope_scaling": {"type": "dynamic"}})");
  EXPECT_TRUE(refuses([&] { Model::load(folder.path()); }, "dynamic"));
}

TEST(Decoders, RefuseTensorsThatTheirClassLacksOrNeeds) {
  EXPECT_TRUE(refuses_change(llama(), R"({"mlp_bias": false})", "down_proj.bias has no place"));
  EXPECT_TRUE(refuses_change(llama(), R"({"model_type": "mistral"})", ".bias has no place"));
  EXPECT_TRUE(refuses_change(qwen3(), R"({"model_type": "llama"})", "k_norm.weight has no place"));
  EXPECT_TRUE(refuses_change(qwen3(), "{}", "no tensor model.layers.1.self_attn.q_norm.weight",
                             without("1.self_attn.q_norm")));
  EXPECT_TRUE(refuses_change(qwen2(), "{}", "no tensor lm_head.weight", without("lm_head")));
}

TEST(GenerationConfig, GivesTheSamplingValuesThatItStatesInEveryDialect) {
  const char* all = R"({"do_sample": true, "temperature": 0.7, "top_k": 20, "top_p": 0.8,
                        "min_p": 0.05, "repetition_penalty": 1.1})";
  for (const fs::path& model : {qwen2(), fla(), bundled_model()}) {
    EXPECT_EQ(with_generation_config(model, all).info().sampling,
              (Sampling{1.1, 4096, 0.7, 20, 0.8, 0.05}));
  }
  EXPECT_EQ(with_generation_config(llama(), R"({"top_k": null})").info().sampling, Sampling{});
  EXPECT_EQ(with_generation_config(llama(), R"({"temperature": 2})").info().sampling,
            Sampling{.temperature = 2});
  EXPECT_EQ(
      with_generation_config(llama(), R"({"do_sample": false, "temperature": 2})").info().sampling,
      Sampling{.temperature = 0});
}

TEST(GenerationConfig, HasTheSamplersRanges) {
  for (
      const char* edges :
      {R"({"temperature": 0, "top_k": -1, "top_p": 0, "min_p": 0, "repetition_penalty": 1e-6})",
       R"({"temperature": 1e9, "top_k": 1e9, "top_p": 1, "min_p": 1, "repetition_penalty": 1e6})"}) {
    const Sampling given = with_generation_config(llama(), edges).info().sampling;
    EXPECT_NO_THROW(Sampler({*given.repetition_penalty, 64, *given.temperature, *given.top_k,
                             *given.top_p, *given.min_p}));
  }
  for (const auto& bad : nlohmann::json::parse(R"([
         {"temperature": -1}, {"temperature": "hot"}, {"top_k": -2}, {"top_k": 1.5}, {"top_p": -1},
         {"top_p": 1.5}, {"min_p": -0.1}, {"min_p": 2}, {"repetition_penalty": 0},
         {"repetition_penalty": 1e7}, {"do_sample": "no"}])")) {
    const auto load = [&] { with_generation_config(llama(), bad.dump()); };
    EXPECT_TRUE(refuses(load, "generation_config.json: " + bad.begin().key() + " is")) << bad;
  }
}

TEST(Defaults, SurviveConversionAndAreNoPartOfTheFingerprint) {
  const Model model = with_generation_config(
      llama(), R"({"temperature": 0.1, "top_k": 0, "top_p": 0.9, "min_p": 0.3,
                   "repetition_penalty": 1.05, "eos_token_id": [8, 9]})");
  const Model copy = converted_copy(model);
  EXPECT_EQ(copy.info().sampling, model.info().sampling);
  EXPECT_EQ(copy.info().trained_length, 2048);
  EXPECT_THAT(copy.info().end_tokens, testing::ElementsAre(8, 9));
  const Model other = changed(llama(), R"({"max_position_embeddings": 99})");
  EXPECT_EQ(copy.fingerprint(), other.fingerprint());
}

TEST(OwnDialect, IsWrittenInTheEarliestVersionThatHoldsTheModel) {
  EXPECT_EQ(version_written_for(Model::load(fla())), 1);
  EXPECT_EQ(version_written_for(Model::load(checkpoint("fla_hybrid_attention"))), 2);
  EXPECT_EQ(version_written_for(Model::load(llama())), 3);
  EXPECT_EQ(version_written_for(with_generation_config(fla(), R"({"top_k": 5})")), 3);
}

TEST(OwnDialect, ReadsTheKeysOfVersion3InNoEarlierOne) {
  const Model model = changed(bundled_model(), R"({"format_version": 2, "qk_norm": "rms", "keep": 1,
                                                   "trained_length": 9, "sampling": "mine"})");
  EXPECT_TRUE(computes_as(model, bundled_model()));
  EXPECT_EQ(model.info().trained_length, std::nullopt);
  EXPECT_TRUE(refuses_change(bundled_model(), R"({"format_version": 3, "qk_norm": "rms"})",
                             "no tensor layers.0.mixer.query_norm.weight"));
}

TEST(OwnDialect, HoldsTheTokensThatAChosenWindowKeeps) {
  const Model model = Model::load(qwen2()).with_mask(Mask::window, 5);
  const Model copy = converted_copy(model);
  EXPECT_EQ(version_written_for(copy), 3);
  for (const Index layer : {0, 1}) {  // The second was trained with a window.
    EXPECT_EQ(data_of(copy).architecture.mixer(layer).softmax.value().keep, 4 - 4 * layer);
  }
  EXPECT_TRUE(same_bits(some_logits(copy), some_logits(model)));
  EXPECT_EQ(copy.fingerprint(), converted_copy(Model::load(qwen2())).fingerprint());
  EXPECT_TRUE(refuses_change(bundled_model(), R"({"format_version": 3, "keep": 4})",
                             "only a window keeps tokens"));
}

/// The file must never be made again.
TEST(OwnDialect, OfVersion3StillOpensInAConvertedFile) {
  const Model kept = Model::load(test_data() / "converted/dialect_3.safetensors");
  EXPECT_EQ(kept.fingerprint(), Model::load(qwen3()).fingerprint());
  EXPECT_EQ(data_of(kept).architecture.softmax, (detail::Softmax{Mask::window, 6, false, 4}));
  EXPECT_EQ(kept.info().trained_length, 32768);
  EXPECT_EQ(kept.info().sampling, (Sampling{1.1, 4096, 0.7, 20, 0.8, 0.05}));
}

}  // namespace
}  // namespace retain::test
