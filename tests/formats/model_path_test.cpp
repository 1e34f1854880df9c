#include "formats/checkpoint/model_path.hpp"

#include <cstdlib>
#include <optional>

#include "model/changed.hpp"

namespace retain::test {
namespace {

constexpr const char* kCommit = "0123456789abcdef0123456789abcdef01234567";

/// A home of its own, with none of the variables that move the cache.
class HuggingFaceCache : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* name :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME", "HOME"}) {
      const char* value = std::getenv(name);
      saved_[name] = value != nullptr ? std::optional<std::string>(value) : std::nullopt;
      unsetenv(name);
    }
    setenv("HOME", home.path().c_str(), 1);
  }

  void TearDown() override {
    for (const auto& [name, value] : saved_) {
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    }
  }

  /// Lays `model` out as owner/tiny, as huggingface_hub would. Returns the snapshot.
  fs::path download(const fs::path& model, const std::string& cache = ".cache/huggingface/hub") {
    repository = home / cache / "models--owner--tiny";
    fs::path snapshot = repository / "snapshots" / kCommit;
    for (const fs::path& folder : {snapshot, repository / "blobs", repository / "refs/refs/pr"}) {
      fs::create_directories(folder);
    }
    int blobs = 0;
    for (const fs::path& file : fs::directory_iterator(model)) {
      const std::string blob = "blobs/" + std::to_string(++blobs);
      fs::copy(file, repository / blob);
      fs::create_symlink("../../" + blob, snapshot / file.filename());
    }
    write_file(repository / "refs/main", kCommit);
    return snapshot;
  }

  ScratchFolder home;
  fs::path repository;

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};

TEST_F(HuggingFaceCache, AModelLoadsByNameByRepositoryAndBySnapshot) {
  const fs::path sharded = checkpoint("fla_bf16_sharded");
  const fs::path snapshot = download(sharded);
  for (const fs::path& name : {fs::path("owner/tiny"), repository, snapshot}) {
    EXPECT_TRUE(computes_as(Model::load(name), sharded)) << name;
  }
  fs::remove(fs::canonical(snapshot / "model-00002-of-00003.safetensors"));
  EXPECT_TRUE(refuses([] { Model::load("owner/tiny"); }, "model-00002-of-00003.safetensors"));
}

TEST_F(HuggingFaceCache, ALinkedFileOfWeightsFindsTheConfigurationBesideTheLink) {
  const fs::path model = checkpoint("early_xpos");
  EXPECT_TRUE(computes_as(Model::load(download(model) / "model.safetensors"), model));
}

TEST_F(HuggingFaceCache, TheCommandFindsTheTokenizerToo) {
  download(bundled_model());
  const auto generate = [](const std::string& model) {
    return run_retain({"generate", "--model", model, "-n", "8", "--temperature", "0", "It was"});
  };
  const Exit by_name = generate("owner/tiny");
  EXPECT_EQ(by_name.status, 0) << by_name.errors;
  EXPECT_EQ(by_name.out, generate(bundled_model()).out);
}

TEST_F(HuggingFaceCache, EachVariableOutranksTheOneBefore) {
  const fs::path model = checkpoint("early_xpos");
  const auto expect_found = [&](const char* variable, const char* value, const char* cache) {
    setenv(variable, value, 1);
    const fs::path snapshot = download(model, cache);
    EXPECT_EQ(locate_model("owner/tiny"), snapshot) << variable;
  };
  expect_found("HF_HUB_CACHE", "", ".cache/huggingface/hub");
  expect_found("XDG_CACHE_HOME", (home / "a").c_str(), "a/huggingface/hub");
  expect_found("HF_HOME", "~/b", "b/hub");
  expect_found("HUGGINGFACE_HUB_CACHE", "~/c", "c");
  expect_found("HF_HUB_CACHE", "~/d", "d");
}

TEST_F(HuggingFaceCache, ARevisionIsARefOrTheStartOfACommit) {
  const fs::path main = download(checkpoint("early_xpos"));
  const fs::path other = repository / "snapshots/01ff";
  fs::create_directory(other);
  write_file(repository / "refs/refs/pr/1", "01ff\n");
  EXPECT_EQ(locate_model("owner/tiny"), main);
  EXPECT_EQ(locate_model("owner/tiny@refs/pr/1"), other);
  EXPECT_EQ(locate_model("owner/tiny@0123"), main);
  EXPECT_TRUE(refuses([] { locate_model("owner/tiny@01"); }, "several snapshots"));
  EXPECT_TRUE(refuses([] { locate_model("owner/tiny@v2"); }, "has no revision v2"));

  fs::remove(repository / "refs/main");
  EXPECT_TRUE(refuses([] { locate_model("owner/tiny"); }, "several snapshots"));
  fs::remove(other);
  EXPECT_EQ(locate_model("owner/tiny"), main);
}

TEST_F(HuggingFaceCache, RefusesWhatIsNotThereAndNeverLeavesTheRepository) {
  download(checkpoint("early_xpos"));
  EXPECT_TRUE(refuses([] { locate_model("owner/other"); }, "Hugging Face cache"));
  for (const char* name : {"", "owner/tiny/more", "./owner/tiny", "owner/tiny@../refs/main"}) {
    EXPECT_TRUE(refuses([&] { locate_model(name); }, "No such file")) << name;
  }
  for (const char* content : {"\n", "../blobs"}) {
    write_file(repository / "refs/main", content);
    EXPECT_TRUE(refuses([] { locate_model("owner/tiny"); }, "does not hold a commit's id"));
  }
  write_file(repository / "refs/main", "abc");
  EXPECT_TRUE(refuses([] { locate_model("owner/tiny"); }, "the snapshot abc, which is missing"));
}

}  // namespace
}  // namespace retain::test
