#include <set>

#include "support/logits.hpp"

namespace retain::test {
namespace {

using Logits = PathTest;
RETAIN_IN_EVERY_FORM(Logits);

fs::path pytorch_results() { return test_data() / "austen_logits.safetensors"; }

TEST_P(Logits, OfTheBundledModelMatchPyTorch) {
  const Floats logits =
      logits_of(context, Model::load(bundled_model()), input_ids(pytorch_results()), form());
  EXPECT_LE(peak_error(logits, expected_logits(pytorch_results())), kLogitTolerance);
}

TEST_P(Logits, OfEachGoldenCheckpointMatchOrItIsRefused) {
  std::set<std::string> matched;
  for (const fs::path& folder : fs::directory_iterator(golden() / "models")) {
    const std::string name = folder.filename();
    if (name == "fla_hybrid_attention") {
      EXPECT_TRUE(refuses([&] { Model::load(folder); }, "supported")) << name;
      continue;
    }
    const fs::path expected = folder / "expected.safetensors";
    const Floats logits = logits_of(context, Model::load(folder), input_ids(expected), form());
    EXPECT_LE(peak_error(logits, expected_logits(expected)), kLogitTolerance) << name;
    matched.insert(name);
  }
  EXPECT_THAT(matched, testing::Contains("fla_default"));
}

}  // namespace
}  // namespace retain::test
