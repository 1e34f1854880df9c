// Mamba-2, Granite 4, Falcon-H1 and Qwen3.5, and the version of our dialect that holds them.
#include "import/dialects/own.hpp"
#include "model/changed.hpp"
#include "model/plain_model.hpp"
#include "retain/convert.hpp"
#include "retain/inspect.hpp"

namespace retain::test {
namespace {

fs::path mamba2() { return checkpoint("mamba2_groups"); }
fs::path granite() { return checkpoint("granitemoehybrid_nope"); }
fs::path falcon() { return checkpoint("falcon_h1_multipliers"); }
fs::path qwen3_5() { return checkpoint("qwen3_5_vision"); }

TEST(GatedDialects, AreNamedByTheirModelTypeAndWrittenInVersion4) {
  for (const fs::path& path : {mamba2(), granite(), falcon(), qwen3_5()}) {
    const Model model = Model::load(path);
    EXPECT_THAT(path.filename().native(), testing::StartsWith(model.info().dialect + "_"));
    EXPECT_EQ(nlohmann::json::parse(own_config(data_of(model)))["format_version"], 4);
  }
}

TEST(GatedDialects, ReadInfinityAsPythonAndAsTransformersWriteIt) {
  const ScratchFolder folder;
  folder.copy_model(granite(), {{"time_step_limit", {0, "LIMIT"}}});
  const std::string config = read_file(folder / "config.json");
  for (const char* limit : {"Infinity", R"({"__float__": "Infinity"})", "null", "1e300"}) {
    write_file(folder / "config.json",
               std::string(config).replace(config.find("\"LIMIT"), 7, limit));
    EXPECT_EQ(Model::load(folder.path()).fingerprint(), Model::load(granite()).fingerprint())
        << limit;
  }
  EXPECT_FALSE(computes_as(changed(granite(), R"({"time_step_limit": [0, 1]})"), granite()));
}

TEST(GatedDialects, TakeGranitesNullMultiplierForTheUsualScale) {
  const ScratchFolder folder;
  folder.copy_model(granite());
  nlohmann::json config = nlohmann::json::parse(read_file(folder / "config.json"));
  config["attention_multiplier"] = nullptr;
  write_file(folder / "config.json", config.dump());
  EXPECT_DOUBLE_EQ(Model::load(folder.path()).spec(1).scale.value_or(0), 0.35355339059327373);
}

TEST(GatedDialects, ReadBothNamesOfEachTypeOfLayer) {
  for (const std::string types :
       {R"(["mamba", "attention"])", R"(["linear_attention", "full_attention"])"}) {
    EXPECT_TRUE(computes_as(changed(granite(), R"({"layer_types": )" + types + "}"), granite()));
    EXPECT_TRUE(computes_as(
        changed(granite(), R"({"layer_types": null, "layers_block_type": )" + types + "}"),
        granite()));
    EXPECT_TRUE(computes_as(
        changed(qwen3_5(), R"({"text_config": {"layer_types": )" + types + "}}"), qwen3_5()));
  }
}

Change with_prefix(const std::string& from, const std::string& to) {
  return [=](Tensors& tensors) {
    Tensors renamed;
    for (const auto& [name, tensor] : tensors) {
      renamed[name.starts_with(from) ? to + name.substr(from.size()) : name] = tensor;
    }
    tensors = renamed;
  };
}

TEST(GatedDialects, ReadTheEarlierNamesOfMamba2sTensors) {
  EXPECT_TRUE(computes_as(changed(mamba2(), "{}", with_prefix("", "model.")), mamba2()));
  EXPECT_TRUE(computes_as(
      changed(mamba2(), "{}", with_prefix("backbone.embeddings", "backbone.embedding")), mamba2()));
}

TEST(GatedDialects, RunQwensTextModelWhateverLiesBesideIt) {
  const TensorFile file = TensorFile::load(qwen3_5() / "model.safetensors");
  for (const char* name : {"model.visual.pos_embed.weight", "mtp.embed_tokens.weight",
                           "model.language_model.norm.weight"}) {
    ASSERT_NE(file.find(name), nullptr) << name;
  }
  nlohmann::json alone = nlohmann::json::parse(read_file(qwen3_5() / "config.json"))["text_config"];
  alone["text_config"] = alone["vision_config"] = alone["architectures"] = nullptr;
  const Model text = changed(qwen3_5(), alone.dump(), [](Tensors& tensors) {
    without("visual.")(tensors);
    without("mtp.")(tensors);
    with_prefix("model.language_model.", "model.")(tensors);
  });
  EXPECT_EQ(text.fingerprint(), Model::load(qwen3_5()).fingerprint());
  for (const char* one_level :
       {R"({"tie_word_embeddings": false})", R"({"text_config": {"tie_word_embeddings": null}})"}) {
    EXPECT_TRUE(computes_as(changed(qwen3_5(), one_level), qwen3_5()));
  }
  EXPECT_TRUE(refuses_change(qwen3_5(), "{}", "audio.fc.weight has no place",
                             with_prefix("mtp.fc", "audio.fc")));
}

TEST(GatedDialects, RefuseMixturesOfExpertsByName) {
  for (const std::string type : {"qwen3_5_moe", "qwen3_5_moe_text", "qwen3_next", "granitemoe"}) {
    EXPECT_TRUE(refuses_change(qwen3_5(), R"({"model_type": ")" + type + "\"}",
                               type + "\", a mixture of experts"));
  }
  EXPECT_TRUE(refuses_change(granite(), R"({"num_local_experts": 64})",
                             "num_local_experts is 64, but must be 0, since a mixture of experts"));
  EXPECT_TRUE(refuses_change(granite(), R"({"num_local_experts": null})", "mixture of experts"));
  EXPECT_TRUE(refuses_change(qwen3_5(), R"({"text_config": {"num_experts": 8}})",
                             "text_config.num_experts is 8, but a mixture of experts"));
}

TEST(GatedDialects, RefuseByNameWhatTheyWouldNotCompute) {
  const std::vector<std::pair<fs::path, std::vector<const char*>>> cases = {
      {mamba2(),
       {R"("n_groups": 5)", R"("state_size": 9)", R"("head_dim": 3)", R"("num_heads": 7)",
        R"("expand": 0)", R"("conv_kernel": 65)", R"("time_step_limit": [0])",
        R"("time_step_limit": [2, 1])", R"("time_step_limit": [0, -1])",
        R"("time_step_limit": [0, "NaN"])", R"("hidden_act": "mish")",
        R"("architectures": ["MambaForCausalLM"])"}},
      {granite(),
       {R"("layer_types": ["mamba"])", R"("layer_types": ["mamba", "sliding_attention"])",
        R"("logits_scaling": 0)", R"("position_embedding_type": "alibi")",
        R"("residual_multiplier": 1e40)", R"("mamba_d_head": "big")"}},
      {falcon(),
       {R"("ssm_multipliers": [1, 2])", R"("mlp_multipliers": 3)", R"("attn_layer_indices": [0])",
        R"("mamba_use_mlp": false)", R"("partial_rotary_factor": 0.5)"}},
      {qwen3_5(),
       {R"("linear_num_key_heads": 4)", R"("linear_key_head_dim": 5)",
        R"("attn_output_gate": false)", R"("output_gate_type": "sigmoid")",
        R"("rope_parameters": {"partial_rotary_factor": 0.2})"}}};
  for (const auto& [model, changes] : cases) {
    for (const std::string change : changes) {
      const std::string patch = "{" + change + "}";
      EXPECT_TRUE(refuses_change(model,
                                 model == qwen3_5() ? R"({"text_config": )" + patch + "}" : patch,
                                 change.substr(1, change.find('"', 1) - 1)));
    }
  }
  EXPECT_TRUE(
      refuses_change(mamba2(), "{}", "layers.1.mixer.A_log holds NaN", [](Tensors& tensors) {
        tensors["backbone.layers.1.mixer.A_log"] = make_tensor("", {12}, Floats(12, NAN));
      }));
}

TEST(GatedDialects, ReadEveryMatrixWhereTheFileHasIt) {
  for (const fs::path& path : {mamba2(), granite(), falcon(), qwen3_5()}) {
    const Model model = Model::load(path);
    const std::vector<detail::NamedMatrix>& matrices = data_of(model).matrices;
    for (const detail::NamedMatrix& matrix : matrices) {
      EXPECT_EQ(matrix.tensor.owner, matrices.front().tensor.owner) << path << matrix.name;
    }
  }
}

TEST(GatedDialects, KeepTheirGatesAtQ8InAModelAtQ4) {
  Context context;
  const Model small = retain::convert(context, Model::load(qwen3_5()), WeightType::q4);
  const detail::Mixer& mixer = data_of(small).layers[0].mixers[0];
  EXPECT_EQ(mixer.decay.value().step.weights.packing, cpu::Packing::q8);
  EXPECT_EQ(mixer.beta.value().weights.packing, cpu::Packing::q8);
  EXPECT_EQ(mixer.output.weights.packing, cpu::Packing::q4);
}

TEST(GatedDialects, ShowBothMixersOfALayerAndCountWhatBothRead) {
  const Stream stream(Model::load(falcon()));
  using Row = std::vector<std::string>;
  EXPECT_THAT(inspect(stream),
              testing::IsSupersetOf({Row{"heads", "4 of 8×8, 1 for keys and values"},
                                     Row{"mixer", "retention, beside that in every layer"},
                                     Row{"heads", "12 of 10×2, 3 for queries and keys"},
                                     Row{"decay", "a gate for each head"}}));
  EXPECT_EQ(bytes_per_step(stream, 1, 0) - bytes_per_step(stream, 0, 0), 2 * 12 * 10 * 2 * 4);
  EXPECT_GT(bytes_per_step(stream, 1, 100), bytes_per_step(stream, 1, 0));
}

TEST(OwnDialect, ReadsTheKeysOfVersion4InNoEarlierOne) {
  EXPECT_TRUE(computes_as(
      changed(bundled_model(),
              R"({"format_version": 3, "logit_scale": 2, "tables": false, "num_qk_heads": 1,
                                                       "norm_groups": 1, "skip": true, "side_mixers": 7})"),
      bundled_model()));
  EXPECT_TRUE(
      refuses_change(bundled_model(), R"({"format_version": 3, "qk_norm": "l2"})", "qk_norm"));
  EXPECT_TRUE(refuses_change(bundled_model(), R"({"format_version": 3, "intermediate_size": 0})",
                             "intermediate_size"));
}

TEST(OwnDialect, RefusesKeysOfVersion4ThatDoNotGoTogether) {
  const std::string side = R"("side_mixers": [{"num_heads": 1, "key_dim": 2, "value_dim": 1, )";
  const std::vector<std::pair<std::string, const char*>> cases = {
      {R"("mixer": "attention", "decay_gate": true)", "decay_gate is true, but the mixer"},
      {R"("mixer": "attention", "delta_rule": true)", "delta_rule is true, but the mixer"},
      {R"("mixer": "attention", "num_qk_heads": 2)", "num_qk_heads is 2, but the mixer"},
      {R"("delta_rule": true, "layer_groups": [{"layers": [0], "mixer": "attention"}])",
       "delta_rule"},
      {R"("min_step": -1)", "min_step is -1"},
      {R"("min_step": 2, "max_step": 1)", "max_step is 1"},
      {R"("step_scales_value": true)", "there is no decay_gate"},
      {R"("skip": true, "num_kv_heads": 2)", "heads share their values"},
      {R"("norm_groups": 5)", "norm_groups is 5"},
      {R"("gate_in_query": true, "convolution_taps": 2)", "gate_in_query is true"},
      {R"("head_norm": "l2")", "head_norm is"},
      {side + R"("mixer": "attention"}])", "side_mixers[0].mixer"},
      {side + R"("layers": [0]}])", "is in every layer"},
      {side + R"("norm_eps": 0}])", "side_mixers[0].norm_eps"},
      {R"("layer_groups": [{"layers": [0], "side_mixers": []}])", "cannot differ between layers"}};
  for (const auto& one : cases) {
    EXPECT_TRUE(
        refuses([&] { PlainModel(R"({"format_version": 4, )" + one.first + "}"); }, one.second));
  }
}

/// The files must never be made again.
TEST(OwnDialect, OfVersion4StillOpensInAConvertedFile) {
  for (const auto& [name, source] :
       {std::pair{"dialect_4_side", falcon()}, {"dialect_4_delta", qwen3_5()}}) {
    const Model kept =
        Model::load(test_data() / "converted" / (std::string(name) + ".safetensors"));
    EXPECT_EQ(kept.fingerprint(), Model::load(source).fingerprint());
    EXPECT_TRUE(computes_as(kept, source));
  }
}

}  // namespace
}  // namespace retain::test
