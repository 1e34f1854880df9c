// The options that no golden checkpoint has. Each is held to its meaning in our own dialect, which
// forward_test.cpp holds to float64, or to a rewriting of the checkpoint that must change nothing.
#include <cmath>

#include "import/dialects/own.hpp"
#include "model/changed.hpp"

namespace retain::test {
namespace {

using nlohmann::json;

fs::path old_fla() { return checkpoint("fla_legacy_fused_mlp"); }
fs::path convolving_fla() { return checkpoint("fla_conv_layers"); }
fs::path deep_syncdoth() { return checkpoint("syncdoth_deepnorm_ffn"); }
fs::path subln_syncdoth() { return checkpoint("syncdoth_ffn_subln"); }
fs::path early_xpos() { return checkpoint("early_xpos"); }

/// Whether the changes amount to `meaning`, a patch to the model's configuration in our dialect.
testing::AssertionResult means(const fs::path& model, const std::string& patch, const char* meaning,
                               const Change& change = {}) {
  json expected = json::parse(own_config(data_of(Model::load(model))));
  expected.merge_patch(json::parse(meaning));
  const json found = json::parse(own_config(data_of(changed(model, patch, change))));
  return testing::AssertionResult(found == expected) << json::diff(expected, found).dump();
}

Tensor filled(Index size, float value) { return make_tensor("", {size}, Floats(size, value)); }

Change with(const std::string& name, const Tensor& tensor) {
  return [=](Tensors& tensors) { tensors[name] = tensor; };
}

/// Puts a tensor in both layers.
Change with_each(const std::string& prefix, const std::string& name, const Tensor& tensor) {
  return [=](Tensors& tensors) {
    tensors[prefix + "0." + name] = tensors[prefix + "1." + name] = tensor;
  };
}

/// Replaces the first `from` in each name that has one.
Change renaming(const std::string& from, const std::string& to) {
  return [=](Tensors& tensors) {
    Tensors renamed;
    for (const auto& [old_name, tensor] : tensors) {
      std::string name = old_name;
      if (const auto at = name.find(from); at != std::string::npos) {
        name.replace(at, from.size(), to);
      }
      renamed[name] = tensor;
    }
    tensors = renamed;
  };
}

TEST(Fla, FeatureMapsGoByTheirNamesInTransformers) {
  EXPECT_TRUE(means(fla(), R"({"feature_map": "relu"})", R"({"feature_map": "relu"})"));
  EXPECT_TRUE(means(fla(), R"({"feature_map": "swish"})", R"({"feature_map": "silu"})"));
  EXPECT_TRUE(
      means(fla(), R"({"feature_map": "gelu_new"})", R"({"feature_map": "gelu_pytorch_tanh"})"));
  EXPECT_TRUE(refuses_change(fla(), R"({"feature_map": "mish"})", "feature_map is \"mish\""));
}

TEST(Fla, HiddenActReachesOnlyTheOutputGateOfTheOlderLayout) {
  EXPECT_TRUE(means(old_fla(), R"({"hidden_act": "gelu"})", R"({"gate_activation": "gelu"})",
                    renaming("g_norm_swish_gate", "g_norm")));
  EXPECT_TRUE(means(fla(), R"({"hidden_act": "silu"})", "{}"));
  EXPECT_TRUE(refuses_change(fla(), R"({"hidden_act": "gelu"})", "hidden_act"));
  EXPECT_TRUE(refuses_change(fla(), R"({"hidden_act": "powlu"})", "hidden_act"));
}

TEST(Fla, TakesEitherNameOfEpsilonAndOfTheHeadNorm) {
  EXPECT_TRUE(means(fla(), R"({"norm_eps": null, "rms_norm_eps": 0.5})", R"({"norm_eps": 0.5})"));
  for (const char* patch : {"{}", R"({"fuse_norm": false})"}) {
    EXPECT_TRUE(computes_as(changed(fla(), patch), fla()));
    EXPECT_TRUE(computes_as(changed(fla(), patch, renaming("g_norm_swish_gate", "g_norm")), fla()));
  }
}

TEST(Fla, AHeadNormWithoutWeightsIsOneWithOnes) {
  const Change ones = with_each("model.layers.", "attn.g_norm_swish_gate.weight", filled(16, 1));
  EXPECT_TRUE(
      same_bits(some_logits(changed(fla(), R"({"elementwise_affine": false})", without("g_norm"))),
                some_logits(changed(fla(), "{}", ones))));
}

TEST(Fla, ConvolutionsGoByTheTensorsAndNotByTheKeys) {
  EXPECT_TRUE(means(fla(), R"({"use_short_conv": true})", "{}"));
  EXPECT_TRUE(means(convolving_fla(), R"({"use_short_conv": false, "conv_size": 2})", "{}"));
  EXPECT_TRUE(means(convolving_fla(), "{}", R"({"convolution_bias": true})", [](Tensors& tensors) {
    with_each("model.layers.", "attn.q_conv1d.bias", filled(32, 1))(tensors);
    with_each("model.layers.", "attn.k_conv1d.bias", filled(32, 1))(tensors);
    with_each("model.layers.", "attn.v_conv1d.bias", filled(64, 1))(tensors);
  }));
}

TEST(Fla, TakesSavedFrequenciesOnlyIfTheyAreItsOwn) {
  const auto frequencies = [](float base, DType dtype) {
    Floats values;
    for (const float exponent : {0.0F, 0.25F, 0.5F, 0.75F})
      values.push_back(1 / std::pow(base, exponent));
    return with_each("model.layers.", "attn.rotary.inv_freq", make_tensor("", {4}, values, dtype));
  };
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    EXPECT_TRUE(computes_as(changed(fla(), "{}", frequencies(10000, dtype)), fla()));
    EXPECT_TRUE(refuses_change(fla(), "{}", "rotary.inv_freq holds", frequencies(10500, dtype)));
  }
  EXPECT_TRUE(refuses_change(fla(), "{}", "at [1]", frequencies(10001, DType::f32)));
}

TEST(Fla, TakesAttnThatNamesNoLayer) {
  EXPECT_TRUE(means(fla(), R"({"attn": []})", "{}"));
  EXPECT_TRUE(means(fla(), R"({"attn": {"layers": [], "num_heads": 2}})", "{}"));
  EXPECT_TRUE(refuses_change(fla(), R"({"attn": [{"layers": [1]}]})", "num_heads"));
}

TEST(Fla, RefusesWhatItDoesNotImplement) {
  EXPECT_TRUE(refuses_change(fla(), R"({"attnres_block_size": 2})", "attnres_block_size is 2"));
  EXPECT_TRUE(refuses_change(fla(), R"({"quantization_config": {}})", "quantization_config"));
}

TEST(Torchscale, DeepnormSetsOnlyAlphaAndSublnNothing) {
  EXPECT_TRUE(
      means(torchscale(), R"({"deepnorm": false, "subln": true})", R"({"residual_scale": null})"));
  EXPECT_TRUE(means(torchscale(), R"({"decoder_normalize_before": false, "subln": true})",
                    R"({"post_norm": true, "final_norm": "none"})",
                    [](Tensors& tensors) { tensors.erase("layer_norm.weight"); }));
}

TEST(Torchscale, HasItsOwnKeysForTheEmbedding) {
  EXPECT_TRUE(means(torchscale(), R"({"share_decoder_input_output_embed": true})",
                    R"({"tie_word_embeddings": true})", without("output_projection")));
  EXPECT_TRUE(means(torchscale(), R"({"no_scale_embedding": false, "layernorm_embedding": true})",
                    R"({"embedding_scale": 4.898979485566356, "embedding_norm": "rms"})",
                    with("layernorm_embedding.weight", filled(24, 1))));
  EXPECT_TRUE(means(torchscale(), R"({"vocab_size": -1, "xpos_rel_pos": true})", "{}"));
  EXPECT_TRUE(means(torchscale(), R"({"no_scale_embedding": 1, "layernorm_embedding": 0})", "{}"));
  EXPECT_TRUE(refuses_change(torchscale(), R"({"no_scale_embedding": 2})", "true or false"));
}

TEST(Torchscale, MayBeFairseqsDecoder) {
  const Model model = changed(torchscale(), "{}", [](Tensors& tensors) {
    renaming("", "decoder.")(tensors);
    tensors["decoder.version"] = filled(1, 3);
  });
  EXPECT_TRUE(computes_as(model, torchscale()));
}

TEST(Torchscale, UsesTheSavedTablesAndChecksThem) {
  const Model model = changed(torchscale(), "{}", [](Tensors& tensors) {
    tensors["retnet_rel_pos.angle"] = filled(12, 0.25F);
    tensors["retnet_rel_pos.decay"] = make_tensor("", {2}, {-0.5F, -2});
  });
  EXPECT_EQ(model.spec(1).theta[7], Angle::from_radians(0.25));
  EXPECT_EQ(model.spec(1).log_decay[7], -2);
  EXPECT_TRUE(refuses_change(torchscale(), "{}", "retnet_rel_pos.angle must hold each angle twice",
                             with("retnet_rel_pos.angle", make_tensor("", {12}, normal(12, 1)))));
  EXPECT_TRUE(refuses_change(torchscale(), "{}", "retnet_rel_pos.decay holds 0.5",
                             with("retnet_rel_pos.decay", filled(2, 0.5F))));
}

TEST(Torchscale, RefusesWhatItDoesNotImplement) {
  EXPECT_TRUE(refuses_change(torchscale(), R"({"moe_freq": 2})", "moe_freq is 2"));
  EXPECT_TRUE(refuses_change(torchscale(), R"({"multiway": true})", "multiway"));
  EXPECT_TRUE(refuses_change(torchscale(), R"({"no_output_layer": true})", "no_output_layer"));
  EXPECT_TRUE(refuses_change(torchscale(), R"({"activation_fn": "elu"})", "activation_fn"));
  EXPECT_TRUE(refuses_change(torchscale(), R"({"decoder_retention_heads": 3})",
                             "40 does not split into 3 heads"));
  EXPECT_TRUE(refuses_change(torchscale(), "{}", "before 28 September 2023",
                             with("layers.0.retention.q_proj.bias", filled(24, 0))));
}

TEST(Syncdoth, DeepnormOverridesSublnWhichOverridesThePlacement) {
  EXPECT_TRUE(means(deep_syncdoth(), R"({"subln": true, "decoder_normalize_before": true})", "{}"));
  EXPECT_TRUE(means(subln_syncdoth(), R"({"decoder_normalize_before": false})", "{}"));
  EXPECT_TRUE(means(deep_syncdoth(), R"({"deepnorm": false})", R"({"residual_scale": null})"));
  EXPECT_TRUE(means(subln_syncdoth(), R"({"subln": false})", R"({"ffn_inner_norm": null})",
                    without("ffn_layernorm")));
  EXPECT_TRUE(means(subln_syncdoth(), R"({"use_ffn_rms_norm": true})",
                    R"({"ffn_inner_norm": "rms"})", without("ffn_layernorm.bias")));
}

TEST(Syncdoth, RefusesTheXatlFork) {
  for (const std::string key : {"use_rms_norm", "groupnorm_affine", "use_bias", "parallel_residual",
                                "rotary_percentage", "retnet_stability_update"}) {
    EXPECT_TRUE(refuses_change(deep_syncdoth(), json{{key, false}}.dump(),
                               key + " is false, which marks the RetNet-XATL fork"));
  }
  const ScratchFolder folder;
  const std::string config = read_file(folder.copy_model(deep_syncdoth()) / "config.json");
  write_file(folder / "config.json", R"({"use_rms_norm": null,)" + config.substr(1));
  EXPECT_TRUE(refuses([&] { Model::load(folder.path()); }, "use_rms_norm is null, which marks"));
}

TEST(EarlyXpos, HasBiasesByItsKeys) {
  const Floats bias = normal(128, 1);
  const Model model =
      changed(early_xpos(), R"({"use_bias_in_msr": true})",
              with_each("model.blocks.", "msr.qkv.bias", make_tensor("", {128}, bias)));
  const detail::Mixer& mixer = data_of(model).layers[1].mixers.front();
  EXPECT_TRUE(same_bits(mixer.query.linear.bias, std::span(bias).first(32)));
  EXPECT_TRUE(same_bits(mixer.key.linear.bias, std::span(bias).subspan(32, 32)));
  EXPECT_TRUE(same_bits(mixer.value.linear.bias, std::span(bias).subspan(64)));
  EXPECT_TRUE(means(early_xpos(), R"({"use_bias_in_msr_out": true})", R"({"output_bias": true})",
                    with_each("model.blocks.", "msr.proj.bias", filled(32, 1))));
  EXPECT_TRUE(means(early_xpos(), R"({"use_bias_in_mlp": false})", R"({"ffn_bias": null})",
                    [](Tensors& tensors) {
                      without("ffn.0.bias")(tensors);
                      without("ffn.2.bias")(tensors);
                    }));
}

TEST(EarlyXpos, TiesItsHeadUnlessToldNotTo) {
  const Change head = with("lm_head.weight", make_tensor("", {64, 32}, normal(2048, 1)));
  EXPECT_TRUE(means(early_xpos(), R"({"tie_word_embeddings": false, "vocab_size": null})",
                    R"({"tie_word_embeddings": null})", head));
  EXPECT_TRUE(
      refuses_change(early_xpos(), "{}", "lm_head.weight differs from the embedding", head));
  EXPECT_TRUE(computes_as(changed(early_xpos(), "{}", renaming("model.embedding", "lm_head")),
                          early_xpos()));
}

TEST(EarlyXpos, UsesEachLayersSavedDecays) {
  const Model model = changed(early_xpos(), "{}", [](Tensors& tensors) {
    tensors["model.blocks.1.msr.decay"] = filled(4, 0.5F);
    tensors["model.blocks.1.msr.xpos.scale"] = filled(16, 0.25F);
  });
  EXPECT_DOUBLE_EQ(model.spec(1).log_decay[5], std::log(0.5) + std::log(0.25) / 512);
  EXPECT_EQ(model.spec(0), Model::load(early_xpos()).spec(0));
  EXPECT_TRUE(refuses_change(early_xpos(), "{}", "msr.decay holds 1.5",
                             with("model.blocks.1.msr.decay", filled(4, 1.5F))));
}

TEST(Dialects, AreFoundUnderAnyWrappersPrefix) {
  for (const fs::path& model : {fla(), torchscale(), subln_syncdoth(), early_xpos(),
                                bundled_model(), checkpoint("qwen2_yarn")}) {
    for (const char* prefix : {"module.", "_orig_mod.", "model.", "my_model.", "model.module."}) {
      EXPECT_TRUE(computes_as(changed(model, "{}", renaming("", prefix)), model))
          << model << prefix;
    }
  }
  EXPECT_TRUE(computes_as(changed(early_xpos(), "{}",
                                  [](Tensors& tensors) {
                                    renaming("model.embedding", "lm_head")(tensors);
                                    renaming("", "module.")(tensors);
                                  }),
                          early_xpos()));
}

TEST(Dialects, ATiedModelMayBeSavedAsItsBodyAlone) {
  const char* tied = R"({"tie_word_embeddings": true})";
  for (const fs::path& model : {fla(), subln_syncdoth(), early_xpos()}) {
    const Model body = changed(model, tied, [](Tensors& tensors) {
      without("lm_head")(tensors);
      renaming("model.", "")(tensors);
    });
    EXPECT_TRUE(
        same_bits(some_logits(body), some_logits(changed(model, tied, without("lm_head")))));
  }
}

TEST(Dialects, SayWhereAPrefixIsInTheWay) {
  EXPECT_TRUE(refuses_change(fla(), "{}",
                             "no tensor lm_head.weight, though it has x.lm_head.weight",
                             renaming("lm_head", "x.lm_head")));
  const auto prefixed_with = [](const char* name) {
    return [name](Tensors& tensors) {
      renaming("", "net.")(tensors);
      tensors[name] = filled(1, 0);
    };
  };
  EXPECT_TRUE(
      refuses_change(fla(), "{}", "several models", prefixed_with("ema.model.embeddings.weight")));
  EXPECT_TRUE(
      refuses_change(fla(), "{}", "both with and without", prefixed_with("lm_head.weight")));
  EXPECT_TRUE(
      refuses_change(fla(), "{}", "critic.weight has no place", prefixed_with("critic.weight")));
}

TEST(Dialects, NameEachTensorThatIsMissingMisshapenOrUnexplained) {
  for (const fs::path& model :
       {old_fla(), convolving_fla(), torchscale(), subln_syncdoth(), early_xpos()}) {
    for (const auto& entry : TensorFile::load(model / "model.safetensors").tensors) {
      const std::string& name = entry.first;
      const auto erase = [&](Tensors& tensors) { tensors.erase(name); };
      const Change misshape = with(name, make_tensor("", {1, 3}, {1, 1, 1}));
      EXPECT_TRUE(refuses_change(model, "{}", "has no tensor " + name, erase));
      EXPECT_TRUE(refuses_change(model, "{}", name + " is [1, 3], but must be", misshape));
    }
    for (const std::string name : {"stray", "final_norm.weight", "layers.0.mixer.theta"}) {
      EXPECT_TRUE(refuses_change(model, "{}", name + " has no place", with(name, filled(24, 1))));
    }
  }
}

TEST(Dialects, AWrongTypeInAnyKeyIsRefusedByNameOrChangesNothing) {
  for (const fs::path& model : {old_fla(), torchscale(), subln_syncdoth(), early_xpos(),
                                bundled_model(), checkpoint("qwen2_yarn")}) {
    const json config = json::parse(read_file(model / "config.json"));
    for (const auto& member : config.items()) {
      const std::string patch = json{{member.key(), {{"an", "object"}}}}.dump();
      try {
        EXPECT_TRUE(computes_as(changed(model, patch), model)) << patch;
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr(member.key()));
      }
    }
  }
}

}  // namespace
}  // namespace retain::test
