#include <set>

#include "formats/zip_archive.hpp"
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

TEST_P(Logits, OfEachGoldenCheckpointMatchInEveryDialect) {
  std::set<std::string> dialects;
  for (const fs::path& folder : fs::directory_iterator(golden() / "models")) {
    const Model model = Model::load(folder);
    const fs::path expected = folder / "expected.safetensors";
    const Floats logits = logits_of(context, model, input_ids(expected), form());
    EXPECT_LE(peak_error(logits, expected_logits(expected)), kLogitTolerance) << folder;
    dialects.insert(model.info().dialect);
  }
  EXPECT_THAT(dialects, testing::IsSupersetOf({"early-xpos", "fla", "syncdoth", "torchscale"}));
}

TEST_P(Logits, OfEachGoldenPyTorchFileMatch) {
  if (!detail::ZipArchive::is_available()) GTEST_SKIP() << "built without libzip";
  int files = 0;
  for (const fs::path& folder : fs::directory_iterator(golden() / "models")) {
    if (!fs::exists(folder / "model.pt")) continue;
    const fs::path expected = folder / "expected.safetensors";
    const Floats logits =
        logits_of(context, Model::load(folder / "model.pt"), input_ids(expected), form());
    EXPECT_LE(peak_error(logits, expected_logits(expected)), kLogitTolerance) << folder;
    ++files;
  }
  EXPECT_GT(files, 0);
}

}  // namespace
}  // namespace retain::test
