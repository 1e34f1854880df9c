#include "formats/zip_archive.hpp"
#include "import/dialects/own.hpp"
#include "model/changed.hpp"

namespace retain::test {
namespace {

using testing::ElementsAre;

TEST(Loading, TakesUnknownKeysWholeFloatsAndDefaults) {
  const char* patch = R"({"novel": [1], "hidden_size": 64.0, "num_heads": null, "expand_v": null})";
  EXPECT_TRUE(computes_as(changed(fla(), patch), fla()));
}

TEST(Loading, TakesPythonsInfinityAndNaNUnderUnknownKeysOnly) {
  const ScratchFolder folder;
  const std::string config =
      read_file(folder.copy_model(fla(), {{"norm_eps", nullptr}}) / "config.json");
  write_file(folder / "config.json",
             R"({"a \" NaN": [NaN,-Infinity, Infinity],)" + config.substr(1));
  EXPECT_TRUE(computes_as(Model::load(folder.path()), fla()));
  write_file(folder / "config.json", R"({"norm_eps": NaN,)" + config.substr(1));
  EXPECT_TRUE(refuses([&] { Model::load(folder.path()); }, R"(norm_eps is "NaN", but must be)"));
}

TEST(Loading, TakesANullSwitchForFalseAsPythonDoes) {
  const auto load_with = [](const char* key, const nlohmann::json& value, const Change& change) {
    const ScratchFolder folder;
    auto config = nlohmann::json::parse(read_file(folder.copy_model(fla()) / "config.json"));
    config[key] = value;
    write_file(folder / "config.json", config.dump());
    TensorFile file = TensorFile::load(fla() / "model.safetensors");
    change(file.tensors);
    write_tensors(file, folder / "model.safetensors");
    return some_logits(Model::load(folder.path()));
  };
  for (const auto& [key, part] :
       {std::pair("elementwise_affine", "g_norm"), std::pair("use_output_gate", "g_proj")}) {
    EXPECT_TRUE(
        same_bits(load_with(key, nullptr, without(part)), load_with(key, false, without(part))));
  }
}

TEST(Loading, DropsTheNamesOfPyTorchsWrappersWhereverTheyStand) {
  const auto wrap = [](Tensors& tensors) {
    Tensors wrapped;
    for (const auto& [name, tensor] : tensors) {
      std::string longer = "_orig_mod." + name;
      longer.insert(longer.rfind('.'), "._orig_mod");
      const std::size_t mlp = longer.find(".mlp.");
      if (mlp != std::string::npos) longer.insert(mlp, "._orig_mod._checkpoint_wrapped_module");
      wrapped[longer] = tensor;
    }
    tensors = wrapped;
  };
  EXPECT_TRUE(computes_as(changed(fla(), "{}", wrap), fla()));
  const auto twice = [](Tensors& all) { all["lm_head._orig_mod.weight"] = all["lm_head.weight"]; };
  EXPECT_TRUE(refuses_change(fla(), "{}", "both with and without", twice));
}

TEST(Loading, RefusesAGenerationConfigWhoseLinkLeadsNowhere) {
  const ScratchFolder folder;
  fs::remove(folder.copy_model(fla()) / "generation_config.json");
  fs::create_symlink("gone", folder / "generation_config.json");
  EXPECT_TRUE(refuses([&] { Model::load(folder.path()); }, "generation_config.json"));
}

TEST(Loading, TakesUnalignedAndFloat64Tensors) {
  const auto widen = [](Tensors& tensors) {
    Tensor& head = tensors["lm_head.weight"];
    head = tensor_of("F64", head.dims, head.doubles());
  };
  EXPECT_TRUE(computes_as(changed(fla(), "{}", widen), fla()));
}

TEST(Loading, ReadsSixteenBitTensorsAsTheNumbersThatTheyHold) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const auto rounded = [&](DType stored) {
      return some_logits(changed(checkpoint("early_xpos"), "{}", [&](Tensors& tensors) {
        for (auto& [name, tensor] : tensors) {
          const Floats values = make_tensor("", tensor.dims, tensor.floats(), dtype).floats();
          tensor = make_tensor("", tensor.dims, values, stored);
        }
      }));
    };
    EXPECT_LE(peak_error(rounded(dtype), rounded(DType::f32)), kTolerance);
  }
}

TEST(Loading, TakesATiedHeadStoredAsACopyAndNoOther) {
  const auto copy = [](Tensors& tensors) { tensors["head.weight"] = tensors["embedding.weight"]; };
  EXPECT_TRUE(computes_as(changed(bundled_model(), "{}", copy), bundled_model()));
  EXPECT_TRUE(refuses_change(fla(), R"({"tie_word_embeddings": true})", "lm_head.weight differs"));
}

TEST(Loading, OurDialectUsesItsStoredTables) {
  const Model model = Model::load(bundled_model());
  const Spec formula = Spec::xpos_retention(model.spec(3).shape, 256);
  EXPECT_LT(peak_error(model.spec(3).log_decay, formula.log_decay), 1e-14);
  EXPECT_NEAR(model.spec(3).theta[5].radians(), formula.theta[5].radians(), 1e-15);
  EXPECT_TRUE(refuses([&] { model.spec(4); }, "no layer 4"));

  const auto decays = [](float value) {
    return [value](Tensors& tensors) {
      tensors["layers.3.mixer.log_decay"] = make_tensor("", {4, 16}, Floats(64, value));
    };
  };
  const Model steep = changed(bundled_model(), "{}", decays(-1));
  EXPECT_GT(peak_error(some_logits(steep), some_logits(model)), 1e-2);
  EXPECT_TRUE(
      refuses_change(bundled_model(), "{}", "layers.3.mixer.log_decay holds 0.5", decays(0.5)));
}

TEST(Loading, OurDialectHoldsAllOfASpec) {
  const Model model =
      changed(bundled_model(), R"({"scale": 0.5, "pair_layout": "half", "rotary_dim": 8})");
  EXPECT_EQ(model.spec(0).scale, 0.5);
  EXPECT_EQ(model.spec(0).layout, PairLayout::half);
  EXPECT_EQ(model.spec(0).shape.rotary_dim, 8);
  EXPECT_THAT(own_config(data_of(model)), testing::HasSubstr(R"("rotary_dim":8)"));
}

TEST(Loading, BeginAndEndTokensComeFromEitherConfiguration) {
  const ScratchFolder folder;
  folder.copy_model(fla(), {{"bos_token_id", 5}, {"eos_token_id", {6, 50256}}});
  EXPECT_EQ(Model::load(folder.path()).info().begin_token, 5);
  EXPECT_THAT(Model::load(folder.path()).info().end_tokens, ElementsAre(6));
  write_file(folder / "generation_config.json",
             R"({"bos_token_id": null, "eos_token_id": [7, 8]})");
  EXPECT_EQ(Model::load(folder.path()).info().begin_token, 5);
  EXPECT_THAT(Model::load(folder.path()).info().end_tokens, ElementsAre(7, 8));
  write_file(folder / "generation_config.json", R"({"eos_token_id": "end"})");
  EXPECT_TRUE(refuses([&] { Model::load(folder.path()); }, "generation_config.json: eos_token_id"));

  const char* neither = R"({"bos_token_id": null, "eos_token_id": null})";
  EXPECT_EQ(changed(fla(), neither).info().begin_token, 1);
  EXPECT_THAT(changed(fla(), neither).info().end_tokens, ElementsAre(2));
  EXPECT_THAT(changed(checkpoint("syncdoth_ffn_subln"), neither).info().end_tokens, ElementsAre(0));
  EXPECT_EQ(Model::load(torchscale()).info().begin_token, std::nullopt);
}

TEST(Loading, RefusesAConfigurationByName) {
  EXPECT_TRUE(refuses_change(fla(), R"({"hidden_size": 512, "num_heads": 3})",
                             "512 does not split into 3 heads"));
  EXPECT_TRUE(refuses_change(fla(), R"({"num_kv_heads": 3})", "config.json: kv_heads (3)"));
  EXPECT_TRUE(refuses_change(fla(), R"({"model_type": "gemma"})", "gemma"));
  EXPECT_TRUE(refuses_change(fla(), R"({"hidden_size": "wide"})", "hidden_size"));
  EXPECT_TRUE(refuses_change(fla(), R"({"expand_v": 1e300})", "expand_v"));
  EXPECT_TRUE(refuses_change(fla(), R"({"vocab_size": 101})",
                             "model.embeddings.weight is [100, 64], but must be [101, 64]"));
  EXPECT_TRUE(
      refuses_change(fla(), R"({"num_hidden_layers": 3})", "has no tensor model.layers.2."));
  EXPECT_TRUE(refuses_change(fla(), R"({"num_hidden_layers": 1})", "has no place"));
  EXPECT_TRUE(refuses_change(bundled_model(), R"({"format_version": 6})", "format_version is 6"));
  EXPECT_TRUE(refuses_change(bundled_model(), R"({"bos_token_id": 1024})", "bos_token_id"));
  EXPECT_TRUE(refuses_change(bundled_model(), R"({"rotary_dim": 7})", "rotary_dim must be even"));
  EXPECT_TRUE(refuses_change(bundled_model(), R"({"head_norm": "group"})", "head_norm"));
  EXPECT_TRUE(refuses_change(bundled_model(), R"({"convolution_taps": 65})", "convolution_taps"));
  EXPECT_TRUE(refuses_change(bundled_model(), R"({"residual_scale": 1e99})", "residual_scale"));
  EXPECT_TRUE(refuses_change(bundled_model(), R"({"output_bias": true})",
                             "has no tensor layers.0.mixer.output.bias"));
}

TEST(Loading, FindsPyTorchFilesByTheirUsualNamesOrAlone) {
  if (!detail::ZipArchive::is_available()) GTEST_SKIP() << "built without libzip";
  for (const char* name :
       {"model.pt", "pytorch_model.bin", "checkpoint_best.pt", "last.pth", "last.ckpt"}) {
    const ScratchFolder folder;
    folder.copy_model(torchscale());
    fs::remove(folder / "model.safetensors");
    fs::rename(folder / "model.pt", folder / name);
    EXPECT_TRUE(computes_as(Model::load(folder.path()), torchscale())) << name;
    EXPECT_TRUE(computes_as(Model::load(folder / name), torchscale())) << name;
  }
}

TEST(Loading, FindsALoneSafetensorsFileAndTakesConfigJsonForItsDirectory) {
  const ScratchFolder folder;
  folder.copy_model(fla());
  fs::rename(folder / "model.safetensors", folder / "retnet.safetensors");
  EXPECT_TRUE(refuses([&] { Model::load(folder.path()); }, "several .safetensors files"));
  fs::remove(folder / "expected.safetensors");
  fs::copy(test_data() / "converted/version_1/q4.safetensors", folder.path());
  write_file(folder / "optimizer.pt", "not weights");
  EXPECT_TRUE(computes_as(Model::load(folder.path()), fla()));
  EXPECT_TRUE(computes_as(Model::load(folder / "config.json"), fla()));
}

TEST(Loading, FollowsAnIndexOfPyTorchShards) {
  if (!detail::ZipArchive::is_available()) GTEST_SKIP() << "built without libzip";
  const ScratchFolder folder;
  folder.copy_model(torchscale(), {{"layernorm_embedding", true}});
  fs::remove(folder / "model.safetensors");
  fs::rename(folder / "model.pt", folder / "pytorch_model-00001-of-00002.bin");
  const auto add_norm = [](Tensors& tensors) {
    tensors["layernorm_embedding.weight"] = make_tensor("", {24}, normal(24, 1));
  };
  TensorFile second;
  add_norm(second.tensors);
  write_tensors(second, folder / "second");
  write_file(folder / "pytorch_model.bin.index.json", R"({"weight_map": {
    "embed_tokens.weight": "pytorch_model-00001-of-00002.bin",
    "layernorm_embedding.weight": "second"}})");
  const Model whole = changed(torchscale(), R"({"layernorm_embedding": true})", add_norm);
  EXPECT_TRUE(same_bits(some_logits(Model::load(folder.path())), some_logits(whole)));
}

TEST(Loading, RefusesMissingFilesAndStrayShards) {
  const ScratchFolder folder;
  const auto load = [&] { Model::load(folder.path()); };
  EXPECT_TRUE(refuses([&] { Model::load(folder / "absent"); }, "No such file"));
  EXPECT_TRUE(refuses(load, "config.json"));
  fs::copy(fla() / "model.safetensors", folder / "lone");
  EXPECT_TRUE(refuses([&] { Model::load(folder / "lone"); }, "no config.json beside it"));
  fs::copy(fla() / "config.json", folder.path());
  EXPECT_TRUE(refuses(load, "has no model.safetensors"));

  folder.copy_model(checkpoint("fla_bf16_sharded"));
  const fs::path second = folder / "model-00002-of-00003.safetensors";
  fs::remove(second);
  EXPECT_TRUE(refuses(load, second.filename()));
  fs::copy(folder / "model-00001-of-00003.safetensors", second);
  EXPECT_TRUE(refuses(load, "is in another shard too"));
  write_file(folder / "model.safetensors.index.json", R"({"weight_map": {"x": "../x"}})");
  EXPECT_TRUE(refuses(load, "beside its index"));
  write_file(folder / "model.safetensors.index.json", "{}");
  EXPECT_TRUE(refuses(load, "weight_map is missing"));
  fs::remove(folder / "model.safetensors.index.json");
  EXPECT_TRUE(refuses(load, "several .safetensors files and no index"));
  for (const char* name : {"first.pt", "last.pt"}) write_file(folder / name, "");
  EXPECT_TRUE(refuses(load, "several .pt files and no index"));
}

TEST(Loading, TheBundledModelStaysWithinFiveMegabytes) {
  std::uintmax_t bytes = 0;
  for (const fs::path& file : fs::directory_iterator(bundled_model())) bytes += fs::file_size(file);
  EXPECT_LE(bytes, 5'000'000U);
}

}  // namespace
}  // namespace retain::test
