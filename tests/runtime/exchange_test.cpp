// States travel between machines. With RETAIN_EXCHANGE=DIR, the first test leaves its files there,
// and the second opens those that another architecture has left. .ci/arm runs them in turn.
#include <cstdlib>

#include "retain/state_file.hpp"
#include "runtime/streams.hpp"

namespace retain::test {
namespace {

#if defined(__x86_64__)
constexpr const char *kHere = "x86_64", *kThere = "aarch64";
#else
constexpr const char *kHere = "aarch64", *kThere = "x86_64";
#endif

std::vector<fs::path> models() {
  std::vector<fs::path> paths = {bundled_model()};
  for (const fs::path& path : fs::directory_iterator(test_data() / "golden/models")) {
    paths.push_back(path);
  }
  return paths;
}

Floats next_logits(Context& context, Stream stream) {
  Floats logits(12 * stream.model().info().vocabulary);
  stream.feed(context, some_tokens(stream.model(), 12, 1), logits);
  return logits;
}

/// Each file carries the logits that are to follow it.
void save_all(const fs::path& folder) {
  fs::create_directories(folder);
  Context context;
  for (const fs::path& path : models()) {
    Stream stream(Model::load(path));
    stream.feed(context, some_tokens(stream.model(), 23));
    const Floats logits = next_logits(context, stream);
    StreamExtras extras;
    extras.notes["logits"].assign(reinterpret_cast<const char*>(logits.data()), 4 * logits.size());
    save_state(stream, folder / path.filename(), extras);
  }
}

void open_all(const fs::path& folder) {
  Context context;
  for (const fs::path& path : models()) {
    Stream stream(Model::load(path));
    const std::string bytes = load_state(stream, folder / path.filename()).notes.at("logits");
    const Floats expected = Tensor{"", "F32", {}, bytes, {}}.floats();
    EXPECT_EQ(stream.position(), 23U);
    EXPECT_LE(peak_error(next_logits(context, stream), expected), kLogitTolerance) << path;
  }
}

TEST(Exchange, SavesStatesThatOpenHere) {
  const ScratchFolder scratch;
  const char* shared = std::getenv("RETAIN_EXCHANGE");
  const fs::path folder = (shared != nullptr ? shared : scratch.path()) / kHere;
  save_all(folder);
  open_all(folder);
}

TEST(Exchange, OpensStatesOfAnotherArchitecture) {
  const char* shared = std::getenv("RETAIN_EXCHANGE");
  if (shared == nullptr) GTEST_SKIP() << "it takes two architectures, which .ci/arm has";
  open_all(fs::path(shared) / kThere);
}

}  // namespace
}  // namespace retain::test
