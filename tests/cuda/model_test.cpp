// Whole models, and all that their streams can do.
#include <set>
#include <thread>

#include "cuda/models.hpp"
#include "retain/convert.hpp"
#include "retain/resolution.hpp"
#include "runtime/cutting.hpp"

namespace retain::test {
namespace {

using CudaModel = ModelTest;
using CudaModelLogits = ModelTest;

fs::path hybrid_checkpoint() { return golden() / "models/fla_hybrid_attention"; }

Model in_float16(const fs::path& checkpoint, const ScratchFolder& folder) {
  TensorFile file = TensorFile::load(checkpoint / "model.safetensors");
  for (auto& [name, tensor] : file.tensors) {
    const Floats floats = tensor.floats();
    tensor = tensor_of("F16", tensor.dims, std::vector<Float16>(floats.begin(), floats.end()));
  }
  write_tensors(file, folder.copy_model(checkpoint) / "model.safetensors");
  return Model::load(folder.path());
}

TEST_F(CudaModelLogits, OfEachGoldenCheckpointMatchInEveryDialect) {
  std::set<std::string> dialects;
  for (const fs::path& folder : fs::directory_iterator(golden() / "models")) {
    const Model model = on_gpu(Model::load(folder));
    const fs::path expected = folder / "expected.safetensors";
    EXPECT_LE(peak_error(logits_of(host, model, input_ids(expected)), expected_logits(expected)),
              kLogitTolerance)
        << folder;
    dialects.insert(model.info().dialect);
  }
  EXPECT_THAT(dialects, testing::IsSupersetOf({"early-xpos", "fla", "syncdoth", "torchscale"}));
}

TEST_F(CudaModelLogits, FollowTheDefinitionOfEachOption) {
  for (const char* options : kOptionSets) {
    const PlainModel plain(options);
    const std::vector<Token> tokens = some_tokens(plain.model(), 9);
    EXPECT_LE(peak_error(logits_of(host, on_gpu(plain.model()), tokens), plain.logits(tokens)),
              kTolerance)
        << options;
  }
}

TEST_F(CudaModelLogits, MatchTheCpusInEachWeightTypeAndForm) {
  const Model original = Model::load(hybrid_checkpoint());
  const std::vector<Token> tokens = some_tokens(original, 6);
  const ScratchFolder folder;
  for (const auto& [model, form] :
       {std::pair{convert(host, original, WeightType::bf16), Form::parallel},
        {in_float16(hybrid_checkpoint(), folder), Form::chunkwise},
        {convert(host, original, WeightType::q8), Form::recurrent},
        {convert(host, original, WeightType::q4), Form::chunkwise}}) {
    EXPECT_LE(
        peak_error(logits_of(host, on_gpu(model), tokens, form), logits_of(host, model, tokens)),
        kLogitTolerance);
  }
}

TEST_F(CudaModel, NoCutOrBatchChangesABit) {
  const Model model = every_memory();
  const Index vocabulary = model.info().vocabulary;
  const std::vector<Token> all = some_tokens(model, 40);
  const std::span<const Token> tokens = all;
  const Floats whole = logits_of(host, model, tokens);
  const auto after = [&](Index count) {
    return std::span(whole).subspan((count - 1) * vocabulary, vocabulary);
  };

  Context short_passes({.block_limit = 17});
  EXPECT_TRUE(same_bits(logits_of(short_passes, model, tokens), whole));

  Stream ahead(model), behind(model), idle(model), other(model);
  EXPECT_TRUE(same_bits(fed(ahead, tokens.first(30)), after(30)));
  EXPECT_TRUE(same_bits(fed(idle, tokens.first(1)), after(1)));
  const Floats vectors = normal(2 * model.info().width, 1);
  const StreamItem batch[] = {{&behind, tokens.first(18)},
                              {&idle},
                              {.stream = &other, .vectors = vectors},
                              {&ahead, tokens.subspan(30, 3)}};
  Floats logits(4 * vocabulary), hidden(4 * model.info().width);
  Stream::feed_batch(short_passes, batch, {.logits = logits, .hidden = hidden});
  for (const auto& [row, count] : {std::pair{0, 18}, {1, 1}, {3, 33}}) {
    EXPECT_TRUE(same_bits(std::span(logits).subspan(row * vocabulary, vocabulary), after(count)));
  }
  const std::span<const float> third =
      std::span(hidden).subspan(vectors.size(), vectors.size() / 2);
  EXPECT_TRUE(same_bits(Stream(model).feed_vectors(host, vectors), third));
  EXPECT_LE(peak_error(third, Stream(detail::on_cpu(model)).feed_vectors(host, vectors)),
            kTolerance);
}

TEST_F(CudaModel, ForksUndoResetAndFilesKeepEveryBit) {
  const Model model = every_memory();
  const std::vector<Token> all = some_tokens(model, 20);
  const std::span<const Token> tokens = all;
  Stream stream(model, {.undo = 6});
  const Floats at_12 = fed(stream, tokens.first(12));
  const std::vector<std::byte> file = save_state(stream);
  Stream fork = stream;
  const Floats at_18 = fed(stream, tokens.subspan(12, 6));
  EXPECT_TRUE(same_bits(fed(fork, {}), at_12));

  fork = stream;
  fork.undo(6);
  EXPECT_EQ(save_state(fork), file);
  EXPECT_TRUE(same_bits(fed(fork, tokens.subspan(12, 6)), at_18));

  stream.reset();
  EXPECT_EQ(save_state(stream), save_state(Stream(model)));
  EXPECT_TRUE(same_bits(fed(stream, tokens.first(12)), at_12));

  Stream loaded(model);
  load_state(loaded, file);
  EXPECT_TRUE(same_bits(fed(loaded, {}), at_12));
  EXPECT_TRUE(same_bits(fed(loaded, tokens.subspan(12, 6)), at_18));
}

TEST_F(CudaModel, AStreamMovesToAndFromTheCpuAtAnyTokenWithItsMask) {
  const Model gpu = every_memory();
  const Model cpu = gpu.with_backend(Backend::cpu);
  EXPECT_EQ(cpu.device_name(), "");
  EXPECT_EQ(gpu.device_name(), context().device_name());
  EXPECT_EQ(gpu.with_mask(Mask::window, 5).backend(), Backend::cuda);
  // The second begins to drop tokens as it grows, and the third from the start.
  for (const Model& masked : {cpu, with_trained_length(cpu, 9), cpu.with_mask(Mask::window, 5)}) {
    const Model there = detail::data_of(masked).before_masking ? gpu : on_gpu(masked);
    Stream stays(masked), moves(masked);
    const std::vector<Token> tokens = some_tokens(cpu, 36);
    for (Index first = 0, count = 1; first < std::ssize(tokens); first += count++) {
      Stream next(count % 2 == 1 ? there : masked);
      load_state(next, save_state(moves));
      moves = std::move(next);
      const auto piece = std::span(tokens).subspan(first, count);
      EXPECT_LE(peak_error(fed(moves, piece), fed(stays, piece)), kTolerance) << first;
      EXPECT_EQ(moves.model().backend(), count % 2 == 1 ? Backend::cuda : Backend::cpu);
    }
  }
}

TEST_F(CudaModel, AListOfKeysIsCutToAPrefix) {
  const Model model = on_gpu(
      PlainModel(R"({"format_version": 2, "mixer": "attention", "num_hidden_layers": 1})").model());
  const std::vector<Token> all = some_tokens(model, 7);
  const std::span<const Token> tokens = all;
  Stream whole(model), cut(model);
  const Floats expected = fed(whole, tokens);
  detail::copy_start(cut, whole, 4, 7);
  EXPECT_TRUE(same_bits(fed(cut, tokens.subspan(4)), expected));
}

TEST_F(CudaModel, ThreadsShareAModelAndHandOverStreams) {
  const Model model = every_memory();
  const std::vector<Token> tokens = some_tokens(model, 2);
  Stream original(model);
  fed(original, tokens);
  std::vector<std::vector<std::byte>> files(3);
  std::vector<std::thread> threads;
  threads.reserve(files.size());
  for (std::vector<std::byte>& file : files) {
    threads.emplace_back([&] {
      Context own;
      Stream fork = original;
      fork.feed(own, tokens);
      file = save_state(fork);
    });
  }
  for (std::thread& thread : threads) thread.join();
  fed(original, tokens);
  EXPECT_THAT(files, testing::Each(save_state(original)));
}

TEST_F(CudaModel, WhatWorksOnlyOnTheCpuSaysSo) {
  const Model model = every_memory();
  Stream here(model), there(model.with_backend(Backend::cpu));
  const StreamItem batch[] = {{&here}, {&there}};
  EXPECT_TRUE(refuses([&] { Stream::feed_batch(host, batch); }, "all be on the CPU, or all"));
  EXPECT_TRUE(refuses(
      [&] {
        model_scores(host, model, {{1, 2}});
      },
      "only with a model on the CPU"));
  const ScratchFolder folder;
  const Model loaded = on_gpu(Model::load(hybrid_checkpoint()));
  EXPECT_TRUE(refuses([&] { convert(host, loaded, folder / "q8", {.weights = WeightType::q8}); },
                      "calibration runs only on the CPU"));
}

}  // namespace
}  // namespace retain::test
