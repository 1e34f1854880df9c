// How a configuration names its layers of softmax attention. forward_test.cpp holds what they
// compute to float64.
#include "model/changed.hpp"
#include "model/plain_model.hpp"

namespace retain::test {
namespace {

fs::path hybrid() { return checkpoint("fla_hybrid_attention"); }

testing::AssertionResult refuses_keys(const std::string& keys, const std::string& part) {
  return refuses([&] { PlainModel(R"({"format_version": 2, )" + keys + "}"); }, part);
}

TEST(AttentionLayers, OfFlaAreThoseThatAttnNames) {
  const Model model = Model::load(hybrid());
  EXPECT_EQ(model.attention_options(0), std::nullopt);
  EXPECT_EQ(model.attention_options(1), AttentionOptions{});
  EXPECT_EQ(model.spec(1).shape.heads, 4);
  EXPECT_EQ(model.spec(1).shape.kv_heads, 2);
  EXPECT_TRUE(computes_as(
      changed(hybrid(), R"({"attn": [{"layers": [1], "num_heads": 4, "num_kv_heads": 2}]})"),
      hybrid()));
}

TEST(AttentionLayers, OfFlaTakeAWindowABaseAndBiases) {
  const Model windowed = changed(hybrid(), R"({"attn": {"window_size": 5}})");
  EXPECT_EQ(windowed.attention_options(1), (AttentionOptions{Mask::window, 5}));

  const Model slow = changed(hybrid(), R"({"attn": {"rope_theta": 1e8}})");
  EXPECT_NEAR(slow.spec(1).theta[1].radians(), 0.01, 1e-15);
  EXPECT_EQ(slow.spec(0), Model::load(hybrid()).spec(0));

  const auto with_biases = [](float value) {
    return changed(hybrid(), R"({"attn": {"qkv_bias": true}})", [&](Tensors& tensors) {
      for (const auto& [name, size] : {std::pair{"q", 32}, {"k", 16}, {"v", 16}}) {
        tensors[std::string("model.layers.1.attn.") + name + "_proj.bias"] =
            make_tensor("", {size}, Floats(size, value));
      }
    });
  };
  EXPECT_TRUE(computes_as(with_biases(0), hybrid()));
  EXPECT_FALSE(computes_as(with_biases(1), hybrid()));
}

TEST(AttentionLayers, OfFlaAreRefusedByName) {
  for (const auto& [attn, part] :
       std::map<std::string, std::string>{{R"({"layers": [2]})", "attn.layers"},
                                          {R"({"layers": [1, 1]})", "named before"},
                                          {R"({"layers": 1})", "list of layers"},
                                          {R"({"layers": [0, 1]})", "model.layers.0."},
                                          {R"({"num_heads": 5})", "num_heads"},
                                          {R"({"num_kv_heads": 3})", "kv_heads"},
                                          {R"({"window_size": 0})", "window_size"},
                                          {R"({"rope_theta": 0})", "rope_theta"},
                                          {R"({"qkv_bias": true})", "q_proj.bias"}}) {
    EXPECT_TRUE(refuses_change(hybrid(), R"({"attn": )" + attn + "}", part)) << attn;
  }
}

/// FLA's RetNet does not hand the key to its layers, so only the tensors can tell.
TEST(AttentionLayers, OfFlaAreRefusedIfTheyHoldNormsOfQAndK) {
  const char* keys = R"({"attn": {"qk_norm": true}})";
  EXPECT_TRUE(computes_as(changed(hybrid(), keys), hybrid()));
  const auto add_norm = [](Tensors& tensors) {
    tensors["model.layers.1.attn.q_norm.weight"] = make_tensor("", {8}, Floats(8, 1));
  };
  EXPECT_TRUE(refuses([&] { changed(hybrid(), keys, add_norm); }, "attn.q_norm.weight"));
}

TEST(AttentionLayers, OfOurOwnDialectTakeWhatTheirGroupLeavesOutFromTheWhole) {
  const PlainModel plain(R"({
    "format_version": 2, "num_hidden_layers": 3, "mixer": "attention", "mask": "window", "block": 9,
    "layer_groups": [{"layers": [1], "mask": "blockwise", "num_heads": 2},
                     {"layers": [2], "mixer": "retention"}]})");
  EXPECT_EQ(plain.model().attention_options(0), (AttentionOptions{Mask::window, 9}));
  EXPECT_EQ(plain.model().attention_options(1), (AttentionOptions{Mask::blockwise, 9}));
  EXPECT_EQ(plain.model().attention_options(2), std::nullopt);
  EXPECT_EQ(plain.model().spec(1).shape.kv_heads, 2);
  EXPECT_EQ(plain.model().spec(1).shape.key_dim, 6);
}

TEST(AttentionLayers, OfOurOwnDialectAreRefusedByName) {
  EXPECT_TRUE(refuses_keys(R"("mixer": "mamba")", "mixer"));
  EXPECT_TRUE(refuses_keys(R"("mask": "window", "block": 4)", "the mixer is retention"));
  EXPECT_TRUE(refuses_keys(R"("mixer": "attention", "mask": "window")", "block"));
  EXPECT_TRUE(refuses_keys(R"("mixer": "attention", "block": 4)", "causal mask has no block"));
  EXPECT_TRUE(refuses_keys(R"("layer_groups": [{"layers": [2]}])", "layers"));
  EXPECT_TRUE(refuses_keys(R"("layer_groups": [{"layers": [0]}, {"layers": [0]}])", "before"));
  EXPECT_TRUE(refuses_keys(R"("layer_groups": [{"layers": [0], "norm_eps": 1}])", "cannot differ"));
  EXPECT_TRUE(refuses_keys(R"("layer_groups": [{"layers": [0], "intermediate_size": 8}])",
                           "cannot differ"));
  EXPECT_TRUE(refuses([] { PlainModel(R"({"mixer": "attention"})"); }, "format_version 2"));
}

TEST(WithMask, ComputesAsAModelThatWasDescribedSo) {
  const std::string keys = R"({"format_version": 2, "mixer": "attention", "alibi": true)";
  const Model causal = PlainModel(keys + "}").model();
  const Model blockwise = PlainModel(keys + R"(, "mask": "blockwise", "block": 4})").model();
  EXPECT_FALSE(same_bits(some_logits(causal), some_logits(blockwise)));
  EXPECT_TRUE(same_bits(some_logits(causal.with_mask(Mask::blockwise, 4)), some_logits(blockwise)));
  EXPECT_TRUE(same_bits(some_logits(blockwise.with_mask(Mask::causal)), some_logits(causal)));
  EXPECT_EQ(causal.attention_options(0).value().mask, Mask::causal);
}

TEST(WithMask, RefusesWhatCannotBe) {
  const Model model = Model::load(hybrid());
  EXPECT_TRUE(refuses([&] { model.with_mask(Mask::blockwise); }, "block"));
  EXPECT_TRUE(refuses([&] { model.with_mask(Mask::causal, 4); }, "block"));
  EXPECT_TRUE(refuses([&] { model.attention_options(2); }, "no layer 2"));
  EXPECT_TRUE(
      refuses([] { Model::load(bundled_model()).with_mask(Mask::window, 4); }, "are retention"));
}

}  // namespace
}  // namespace retain::test
