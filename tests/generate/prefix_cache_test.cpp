#include <sys/resource.h>

#include <csignal>

#include "generate/serving.hpp"

namespace retain::test {
namespace {

std::vector<fs::path> files_in(const fs::path& folder) {
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

std::size_t size_of_files(const fs::path& folder) {
  std::size_t bytes = 0;
  for (const fs::path& file : files_in(folder)) bytes += fs::file_size(file);
  return bytes;
}

void store_some(PrefixCache& cache, const Model& model, Index seed, const char* tenant = "") {
  Context context;
  Stream stream(model);
  stream.feed(context, some_tokens(model, 40, seed));
  cache.store(context, std::move(stream), some_tokens(model, 40, seed), tenant);
}

Index restore_some(PrefixCache& cache, const Model& model, Index seed, const char* tenant = "") {
  Context context;
  Stream stream(model);
  return cache.restore(context, stream, some_tokens(model, 50, seed), tenant);
}

TEST(PrefixCache, RestoresAStreamThatGoesOnWithTheSameBits) {
  Context context;
  const Model llama = Model::load(chat_model());
  // With how much of 130 stored tokens each finds for a prompt that parts from them after 65.
  const std::vector<std::pair<Model, Index>> models = {{llama, 65},
                                                       {llama.with_mask(Mask::window, 127), 65},
                                                       {llama.with_mask(Mask::window, 126), 0},
                                                       {llama.with_mask(Mask::blockwise, 130), 65},
                                                       {Model::load(fla_hybrid()), 0}};
  PrefixCache cache;
  for (const auto& [model, cut] : models) {
    std::vector<Token> tokens = some_tokens(model, 140);
    Stream stored(model);
    stored.feed(context, std::span(tokens).first(130));
    cache.store(context, stored, std::span(tokens).first(130));
    for (const Index expected : {Index{130}, cut}) {
      Stream restored(model);
      Stream cold(model);
      ASSERT_EQ(cache.restore(context, restored, tokens), expected);
      cold.feed(context, std::span(tokens).first(expected));
      EXPECT_TRUE(go_on_alike(context, restored, cold));
      tokens[65] ^= 1;
    }
    EXPECT_TRUE(refuses([&] { cache.store(context, stored, tokens); }, "140 were given"));
    EXPECT_TRUE(refuses([&] { cache.restore(context, stored, tokens); }, "at its start"));
  }
}

TEST(PrefixCache, LetsAnotherSchedulerGoOnFromItsDirectory) {
  for (const Model& model : models_to_serve()) {
    for (const bool write_through : {false, true}) {
      const ScratchFolder folder;
      const PrefixCacheOptions options = {.directory = folder / "states/",
                                          .write_through = write_through};
      std::array caches = {PrefixCache(options), PrefixCache(options)};
      std::array replicas = {Scheduler(model, {}, caches[0]), Scheduler(model, {}, caches[1])};
      std::vector<Message> messages = opening(question_of(0));
      Index known = 0;
      for (Index turn = 0; turn < 7; ++turn) {
        const Answer answer = ask(replicas.at(turn % 2), chat_request(messages));
        if (!write_through) caches.at(turn % 2).save();
        EXPECT_GE(answer.usage.cached_tokens, known) << model.info().dialect << turn;
        EXPECT_TRUE(answer.events == ask_cold(model, chat_request(messages)).events);
        known = length_of(model, messages);
        messages.insert(messages.end(),
                        {{"assistant", answer.text()}, {"user", question_of(turn)}});
      }
      EXPECT_EQ(caches[1].statistics().disk_hits, 3);
      EXPECT_EQ(fs::status(options.directory).permissions(), fs::perms::owner_all);
      for (const fs::path& file : files_in(options.directory)) {
        EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
      }
    }
  }
}

TEST(PrefixCache, EvictsFromMemoryToDiskAndThenAway) {
  const Model model = Model::load(small_model());
  const ScratchFolder folder;
  PrefixCacheOptions options = {.directory = folder.path()};
  {
    PrefixCache one(options);
    store_some(one, model, 0);
    one.save();
    options.memory_bytes = one.statistics().memory_bytes * 5 / 2;
    options.disk_bytes = one.statistics().disk_bytes * 4 + Stream(model).bytes();
  }
  {
    PrefixCache cache(options);
    for (Index seed = 1; seed < 12; ++seed) {
      store_some(cache, model, seed);
      EXPECT_EQ(restore_some(cache, model, 1), 40);  // So it is never the oldest.
    }
    EXPECT_EQ(cache.statistics().disk_hits, 0);
  }
  EXPECT_LE(size_of_files(folder.path()), options.disk_bytes);
  PrefixCache restarted(options);
  for (int time = 0; time < 2; ++time) EXPECT_EQ(restore_some(restarted, model, 10), 40);
  EXPECT_EQ(restarted.statistics().disk_hits, 1);
  EXPECT_EQ(restore_some(restarted, model, 2), 0);

  write_file(folder / "notes.txt", "");
  options.disk_bytes /= 2;
  const PrefixCache smaller(options);
  EXPECT_EQ(smaller.statistics().disk_bytes, size_of_files(folder.path()));
  EXPECT_LE(smaller.statistics().disk_bytes, options.disk_bytes);
  EXPECT_TRUE(fs::exists(folder / "notes.txt"));
}

TEST(PrefixCache, KeepsTenantsApartInWhatTheyFindAndWhatTheyPushOut) {
  const Model model = Model::load(small_model());
  const ScratchFolder folder;
  const std::size_t some = 10 * Stream(model).bytes() + 20'000;
  for (PrefixCacheOptions options : {PrefixCacheOptions{.memory_bytes = some},
                                     PrefixCacheOptions{0, folder.path(), some, true}}) {
    options.tenants = {"a", "b"};
    PrefixCache cache(options);
    store_some(cache, model, 0, "a");
    for (Index seed = 1; seed < 30; ++seed) store_some(cache, model, seed, "b");
    EXPECT_EQ(restore_some(cache, model, 0, "b"), 0);
    EXPECT_EQ(restore_some(cache, model, 1, "b"), 0);
    EXPECT_EQ(restore_some(cache, model, 29, "b"), 40);
    EXPECT_EQ(restore_some(cache, model, 0, "a"), 40);
    EXPECT_LE(cache.statistics().memory_bytes, options.memory_bytes);
  }
}

TEST(PrefixCache, TakesADamagedOrForeignFileForAMiss) {
  const Model model = Model::load(small_model());
  const ScratchFolder folder;
  PrefixCache cache({.memory_bytes = 0, .directory = folder.path(), .write_through = true});
  store_some(cache, model, 1);
  const std::string of_other_tokens = read_file(files_in(folder.path()).at(0));
  fs::remove_all(folder.path());
  store_some(cache, model, 0);
  const fs::path file = files_in(folder.path()).at(0);
  const std::string whole = read_file(file);

  EXPECT_EQ(restore_some(cache, Model::load(fla_hybrid()), 0), 0);
  for (const CodePath& path : code_paths()) {
    if (!path.supported) continue;
    Context context({.code_path = std::string(path.name)});
    Stream stream(model);
    EXPECT_EQ(cache.restore(context, stream, some_tokens(model, 50)),
              path.name == Context().code_path() ? 40 : 0);
  }
  std::string altered = whole;
  altered[altered.size() / 2] ^= 1;
  for (const std::string& bytes : {altered, whole.substr(0, 999), std::string(), of_other_tokens}) {
    write_file(file, bytes);
    EXPECT_EQ(restore_some(cache, model, 0), 0);
    store_some(cache, model, 0);
    EXPECT_EQ(restore_some(cache, model, 0), 40);
  }
  EXPECT_EQ(cache.statistics().failed_reads, 4);
}

TEST(PrefixCache, GoesOnWhenNothingCanBeWritten) {
  const Model model = Model::load(chat_model());
  const ScratchFolder folder;
  PrefixCache cache({.directory = folder.path(), .write_through = true});
  Scheduler scheduler(model, {}, cache);
  const Request request = chat_request(opening("Why?"));

  rlimit limit = {};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit tight = {100, limit.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const Answer answer = ask(scheduler, request);
  const auto is_refused = refuses([&] { cache.save(); }, "not every state could be saved");
  setrlimit(RLIMIT_FSIZE, &limit);
  std::signal(SIGXFSZ, handler);

  EXPECT_TRUE(is_refused);
  EXPECT_TRUE(answer.events == ask_cold(model, request).events);
  EXPECT_THAT(files_in(folder.path()), testing::IsEmpty());
  cache.save();
  EXPECT_EQ(cache.statistics().files, 2);
  write_file(folder / "file", "");
  EXPECT_TRUE(refuses([&] { PrefixCache({.directory = folder / "file"}); }, "cannot write in"));
}

}  // namespace
}  // namespace retain::test
