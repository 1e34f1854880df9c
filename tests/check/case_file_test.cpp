#include <algorithm>
#include <cmath>

#include "support/cases.hpp"

namespace retain::test {
namespace {

TEST(CaseFile, TablesBroadcastAsInNumPy) {
  const auto log_decay_from = [](const detail::Dims& dims, const Floats& values) {
    const ScratchFolder folder;
    TensorFile file;
    file.tensors["log_decay"] = make_tensor("log_decay", dims, values);
    write_tensors(file, folder / "table");
    return load_case(a_case(), {.tensors = {{"log_decay", folder / "table"}}}).spec.log_decay;
  };
  EXPECT_THAT(log_decay_from({}, {-1}), testing::Each(-1));
  EXPECT_THAT(log_decay_from({3, 1}, {-1, -2, -3}),
              testing::ElementsAreArray({-1, -1, -1, -1, -2, -2, -2, -2, -3, -3, -3, -3}));
  EXPECT_THAT(log_decay_from({4}, {-1, -2, -3, -4}),
              testing::ElementsAreArray({-1, -2, -3, -4, -1, -2, -3, -4, -1, -2, -3, -4}));
  EXPECT_EQ(log_decay_from({3}, {-1, -2, -3}), log_decay_from({3, 1}, {-1, -2, -3}));
  EXPECT_TRUE(refuses([&] { log_decay_from({2}, {-1, -2}); }, "one value per head is [3, 1]"));
}

TEST(CaseFile, NeedsOnlyItsInputsAndDefaultsToXposRetention) {
  const Case bare = load_changed([](TensorFile& file) {
    file.metadata.clear();
    std::erase_if(file.tensors, [](const auto& entry) { return entry.first.size() > 1; });
  });
  EXPECT_EQ(bare.spec, Retention(Spec::xpos_retention({3, 8, 12})).spec());
  EXPECT_EQ(load_case(a_case(), {.preset = Preset::rope}).spec.log_decay, std::vector<double>(12));
}

TEST(CaseFile, RefusesByNameWhatMakesNoSense) {
  const auto refuses_change = [](void (*change)(TensorFile&), const std::string& part) {
    return refuses([&] { load_changed(change); }, part);
  };
  EXPECT_TRUE(refuses_change([](TensorFile& f) { f.tensors.erase("k"); }, "has no tensor k"));
  EXPECT_TRUE(
      refuses_change([](TensorFile& f) { f.tensors["k"] = f.at("v"); }, "k is [1, 3, 130, 12]"));
  EXPECT_TRUE(refuses_change(
      [](TensorFile& f) {
        f.tensors["q"].dims = {3, 130, 8};
      },
      "[streams, heads, tokens, channels]"));
  EXPECT_TRUE(refuses_change([](TensorFile& f) { f.tensors["v"].type = "I32"; }, "v is I32"));
  EXPECT_TRUE(refuses_change(
      [](TensorFile& f) {
        f.tensors["initial_state"].dims = {1, 3, 12, 8};
      },
      "must be [1, 3, 8, 12]"));
  EXPECT_TRUE(refuses_change([](TensorFile& f) { f.metadata["rotary_dim"] = "3"; },
                             "rotary_dim must be even"));
  EXPECT_TRUE(refuses_change([](TensorFile& f) { f.metadata["scale"] = "0,5"; }, "scale is '0,5'"));
  EXPECT_TRUE(
      refuses_change([](TensorFile& f) { f.metadata["layout"] = "neox"; }, "layout is 'neox'"));
  EXPECT_TRUE(
      refuses_change([](TensorFile& f) { f.metadata["mask"] = "window"; }, "always causal"));
  EXPECT_TRUE(refuses_change([](TensorFile& f) { f.metadata["op"] = "attention"; },
                             "attention has no such state"));
}

TEST(CaseFile, TakesTokensBeforeHeadsOnRequest) {
  const auto swap_all = [](TensorFile& file) {
    for (const char* name : {"q", "k", "v", "expected"}) {
      file.tensors[name] = swap_middle_axes(file.at(name));
    }
  };
  const Case plain = load_case(a_case());
  const Case swapped = load_changed(swap_all, {.axes = Axes::bthd});
  EXPECT_EQ(swap_middle_axes(plain.v).floats()[12], plain.v.floats()[130UL * 12]);
  EXPECT_EQ(swapped.k.floats(), plain.k.floats());
  EXPECT_EQ(swapped.expected->floats(), plain.expected->floats());
}

TEST(CaseFile, ReadsAttentionsSettingsFromMetadataOrFromNumbers) {
  const auto as_attention = [](TensorFile& file) {
    std::erase_if(file.tensors, [](const auto& entry) { return entry.first.size() > 1; });
    file.metadata = {{"op", "attention"}, {"mask", "window"}};
    file.tensors["block"] = tensor_of<Index>("I64", {}, {9});
    file.tensors["scale"] = tensor_of<double>("F64", {}, {0.5});
  };
  const Case inputs = load_changed(as_attention);
  EXPECT_EQ(inputs.attention, (AttentionOptions{Mask::window, 9}));
  EXPECT_EQ(inputs.spec.scale, 0.5);
  EXPECT_EQ(inputs.spec.log_decay, Spec::xpos({3, 8, 12}).log_decay);
  EXPECT_EQ(load_changed(as_attention, {.mask = Mask::causal}).attention, AttentionOptions{});
  EXPECT_FALSE(load_changed(as_attention, {.op = Operator::retention}).attention);
  const Case alibi = load_changed(as_attention, {.preset = Preset::alibi});
  EXPECT_EQ(alibi.attention->alibi_slopes, alibi_slopes(3));
  EXPECT_EQ(alibi.spec.shape.rotary_dim, 0);
}

TEST(CaseFile, KeepsTokensOnlyBesideAWindow) {
  const auto keeping = [](const char* mask, const char* keep) {
    return [=](TensorFile& file) {
      std::erase_if(file.tensors, [](const auto& entry) { return entry.first.size() > 1; });
      file.metadata = {{"op", "attention"}, {"mask", mask}, {"block", "9"}, {"keep", keep}};
    };
  };
  const auto window = keeping("window", "3");
  EXPECT_EQ(load_changed(window).attention, (AttentionOptions{Mask::window, 9, {}, 3}));
  EXPECT_EQ(load_changed(window, {.keep = 0}).attention, (AttentionOptions{Mask::window, 9}));
  EXPECT_EQ(load_changed(window, {.mask = Mask::causal}).attention, AttentionOptions{});
  EXPECT_FALSE(load_changed(window, {.op = Operator::retention}).attention);
  EXPECT_TRUE(refuses([&] { load_changed(keeping("blockwise", "3")); }, "only a window"));
  EXPECT_TRUE(refuses([&] { load_changed(keeping("window", "-1")); }, "keep must be"));
  EXPECT_TRUE(refuses([&] { load_changed(keeping("window", "four")); }, "keep"));
}

}  // namespace
}  // namespace retain::test
