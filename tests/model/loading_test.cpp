#include "support/logits.hpp"

namespace retain::test {
namespace {

using nlohmann::json;
using Tensors = std::map<std::string, Tensor>;

fs::path fla(const char* name = "fla_default") { return test_data() / "golden/models" / name; }

Floats some_logits(const fs::path& model) {
  Context context;
  return logits_of(context, Model::load(model),
                   std::vector<Token>{1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 2, 3, 8, 4, 6});
}

/// The logits of a copy of `model` with changes to its configuration and tensors.
Floats changed_logits(const fs::path& model, const char* patch,
                      const std::function<void(Tensors&)>& change = {}) {
  const ScratchFolder folder;
  folder.copy_model(model, json::parse(patch));
  if (change) {
    TensorFile file = TensorFile::load(model / "model.safetensors");
    change(file.tensors);
    write_tensors(file, folder / "model.safetensors");
  }
  return some_logits(folder.path());
}

TEST(Loading, TakesUnknownKeysWholeFloatsAndDefaults) {
  const char* patch =
      R"({"novel": [1], "hidden_size": 64.0, "num_heads": null, "expand_v": null, "eos_token_id": [2, 3]})";
  EXPECT_TRUE(same_bits(changed_logits(fla(), patch), some_logits(fla())));
}

TEST(Loading, TakesUnalignedAndFloat64Tensors) {
  const Floats logits = changed_logits(fla(), "{}", [](Tensors& tensors) {
    Tensor& head = tensors["lm_head.weight"];
    head = tensor_of("F64", head.dims, head.doubles());
  });
  EXPECT_TRUE(same_bits(logits, some_logits(fla())));
}

TEST(Loading, TakesATiedHeadStoredAsACopy) {
  const Floats logits = changed_logits(bundled_model(), "{}", [](Tensors& tensors) {
    tensors["head.weight"] = tensors["embedding.weight"];
  });
  EXPECT_TRUE(same_bits(logits, some_logits(bundled_model())));
}

TEST(Loading, AHeadNormWithoutWeightsIsOneWithOnes) {
  const auto name = [](int layer) {
    return "model.layers." + std::to_string(layer) + ".attn.g_norm_swish_gate.weight";
  };
  const Floats without =
      changed_logits(fla(), R"({"elementwise_affine": false})", [&](Tensors& tensors) {
        for (const int layer : {0, 1}) tensors.erase(name(layer));
      });
  const Floats ones = changed_logits(fla(), "{}", [&](Tensors& tensors) {
    for (const int layer : {0, 1}) tensors[name(layer)] = make_tensor("", {16}, Floats(16, 1));
  });
  EXPECT_TRUE(same_bits(without, ones));
}

TEST(Loading, OurDialectUsesItsStoredTables) {
  const Model model = Model::load(bundled_model());
  const Spec formula = Spec::xpos_retention(model.spec(3).shape, 256);
  EXPECT_LT(peak_error(model.spec(3).log_decay, formula.log_decay), 1e-14);
  EXPECT_NEAR(model.spec(3).theta[5].radians(), formula.theta[5].radians(), 1e-15);
  const Floats changed = changed_logits(bundled_model(), "{}", [](Tensors& tensors) {
    tensors["layers.3.mixer.log_decay"] = make_tensor("", {4, 16}, Floats(64, -1));
  });
  EXPECT_GT(peak_error(changed, some_logits(bundled_model())), 1e-2);
  EXPECT_TRUE(refuses([&] { model.spec(4); }, "no layer 4"));
}

TEST(Loading, OurDialectHoldsAllOfASpecAndSeveralEndTokens) {
  const ScratchFolder folder;
  const json patch = json::parse(
      R"({"scale": 0.5, "pair_layout": "half", "rotary_dim": 8, "eos_token_id": [0, 7]})");
  const Model model = Model::load(folder.copy_model(bundled_model(), patch));
  EXPECT_EQ(model.spec(0).scale, 0.5);
  EXPECT_EQ(model.spec(0).layout, PairLayout::half);
  EXPECT_EQ(model.spec(0).shape.rotary_dim, 8);
  EXPECT_THAT(model.info().end_tokens, testing::ElementsAre(0, 7));
}

TEST(Loading, RefusesAConfigurationByName) {
  const auto refuses_patch = [](const fs::path& model, const char* patch, const std::string& part) {
    return refuses([&] { changed_logits(model, patch); }, part);
  };
  EXPECT_TRUE(refuses_patch(fla(), R"({"hidden_size": 512, "num_heads": 3})",
                            "512 does not split into 3 heads"));
  EXPECT_TRUE(refuses_patch(fla(), R"({"num_kv_heads": 3})", "kv_heads (3)"));
  EXPECT_TRUE(refuses_patch(fla(), R"({"attn": {"layers": [1]}})", "attn is"));
  EXPECT_TRUE(refuses_patch(fla(), R"({"feature_map": "mish"})", "feature_map"));
  EXPECT_TRUE(refuses_patch(fla(), R"({"hidden_act": "powlu"})", "hidden_act"));
  EXPECT_TRUE(refuses_patch(fla(), R"({"model_type": "llama"})", "llama"));
  EXPECT_TRUE(refuses_patch(fla(), R"({"hidden_size": "wide"})", "hidden_size"));
  EXPECT_TRUE(refuses_patch(fla(), R"({"expand_v": 1e300})", "expand_v"));
  EXPECT_TRUE(refuses_patch(fla(), R"({"vocab_size": 101})",
                            "model.embeddings.weight is [100, 64], but must be [101, 64]"));
  EXPECT_TRUE(refuses_patch(fla(), R"({"num_hidden_layers": 3})", "has no tensor model.layers.2."));
  EXPECT_TRUE(refuses_patch(fla(), R"({"num_hidden_layers": 1})", "has no place"));
  EXPECT_TRUE(refuses_patch(bundled_model(), R"({"format_version": 2})", "format_version is 2"));
  EXPECT_TRUE(refuses_patch(bundled_model(), R"({"bos_token_id": 1024})", "bos_token_id"));
  EXPECT_TRUE(refuses_patch(bundled_model(), R"({"rotary_dim": 7})", "rotary_dim must be even"));
}

TEST(Loading, AWrongTypeInAnyKeyIsRefusedByNameOrChangesNothing) {
  for (const fs::path& model : {fla(), bundled_model()}) {
    const Floats unchanged = some_logits(model);
    const json config = json::parse(read_file(model / "config.json"));
    for (const auto& member : config.items()) {
      const std::string patch = json{{member.key(), {{"an", "object"}}}}.dump();
      try {
        EXPECT_TRUE(same_bits(changed_logits(model, patch.c_str()), unchanged)) << patch;
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr(member.key()));
      }
    }
  }
}

TEST(Loading, RefusesAPositiveLogDecay) {
  const auto change = [](Tensors& tensors) {
    tensors["layers.2.mixer.log_decay"] = make_tensor("", {4, 16}, Floats(64, 0.5));
  };
  EXPECT_TRUE(refuses([&] { changed_logits(bundled_model(), "{}", change); },
                      "layers.2.mixer.log_decay holds 0.5"));
}

TEST(Loading, RefusesMissingFilesAndStrayShards) {
  const ScratchFolder folder;
  const auto load = [&] { Model::load(folder.path()); };
  EXPECT_TRUE(refuses([&] { Model::load(folder / "absent"); }, "No such file"));
  EXPECT_TRUE(refuses([&] { Model::load(fla() / "config.json"); }, "is a file"));
  EXPECT_TRUE(refuses(load, "config.json"));
  folder.copy_model(fla("fla_bf16_sharded"));
  fs::remove(folder / "model-00002-of-00003.safetensors");
  EXPECT_TRUE(refuses(load, "model-00002-of-00003.safetensors"));
  write_file(folder / "model.safetensors.index.json", R"({"weight_map": {"x": "../x"}})");
  EXPECT_TRUE(refuses(load, "beside its index"));
  fs::remove(folder / "model.safetensors.index.json");
  EXPECT_TRUE(refuses(load, "several .safetensors files and no index"));
}

TEST(Loading, TheBundledModelStaysWithinFiveMegabytes) {
  std::uintmax_t bytes = 0;
  for (const fs::path& file : fs::directory_iterator(bundled_model())) bytes += fs::file_size(file);
  EXPECT_LE(bytes, 5'000'000U);
}

}  // namespace
}  // namespace retain::test
