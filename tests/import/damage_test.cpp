// A damaged or changing model never gives numbers.
#include <fcntl.h>
#include <sys/mman.h>

#include <fstream>
#include <random>

#include "base/names.hpp"
#include "formats/checkpoint/zero_runs.hpp"
#include "import/load.hpp"
#include "model/changed.hpp"
#include "retain/convert.hpp"
#include "retain/state_file.hpp"
#include "runtime/fingerprint.hpp"

namespace retain::test {
namespace {

/// The bundled model's weights, to be overwritten with zeros.
class Zeroed {
 public:
  std::string bytes = read_file(bundled_model() / "model.safetensors");

  Zeroed& run(std::size_t begin, std::size_t count) {
    std::fill_n(&bytes[begin], std::min(count, bytes.size() - begin), '\0');
    return *this;
  }
  /// The weights for which `is_pruned(row, column)` holds, in each tensor whose name has `part`.
  Zeroed& where(const std::string& part, const std::function<bool(Index, Index)>& is_pruned) {
    for (const auto& [name, tensor] : file().tensors) {
      if (name.find(part) == std::string::npos || tensor.type != "BF16") continue;
      const Index width = tensor.dims.back();
      for (Index i = 0; i < tensor.size(); ++i) {
        if (is_pruned(i / width, i % width)) run(start_of(tensor) + 2 * i, 2);
      }
    }
    return *this;
  }
  Zeroed& all_of(const std::string& part) {
    return where(part, [](Index, Index) { return true; });
  }

  TensorFile file() const { return TensorFile::parse({bytes}, "x"); }
  std::size_t start_of(const Tensor& tensor) const { return tensor.bytes.data() - bytes.data(); }
  std::string damage() const {
    try {
      require_own_zeros(file());
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }
};

void overwrite_in_place(const fs::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

TEST(Zeros, OfAStoppedDownloadAreRefusedWhereverItStopped) {
  const Zeroed whole;
  for (std::size_t kept = 8192; kept < whole.bytes.size() - 64; kept += 9973) {
    EXPECT_NE(Zeroed(whole).run(kept, whole.bytes.size()).damage(), "") << kept;
  }
  const std::size_t between_tensors = whole.start_of(whole.file().at("layers.2.ffn.up.weight"));
  EXPECT_NE(Zeroed(whole).run(between_tensors, whole.bytes.size()).damage(), "");
  for (const std::size_t lost : {64, 256, 1000, 4096}) {
    EXPECT_NE(Zeroed(whole).run(whole.bytes.size() - lost, lost).damage(), "") << lost;
  }
  const ScratchFolder folder;
  write_file(folder.copy_model(bundled_model()) / "model.safetensors",
             Zeroed(whole).run(whole.bytes.size() / 5 * 4, whole.bytes.size()).bytes);
  EXPECT_TRUE(refuses([&] { Model::load(folder.path()); }, "bytes of zeros from byte"));
  EXPECT_TRUE(refuses([&] { Model::load(folder / "model.safetensors"); }, "get it again"));
}

TEST(Zeros, OfAMissingPieceAreRefused) {
  const Zeroed whole;
  for (const std::size_t size : {4096, 65536}) {
    for (std::size_t begin = 4 * 4096UL; begin < whole.bytes.size(); begin += 7 * 4096UL) {
      EXPECT_NE(Zeroed(whole).run(begin, size).damage(), "") << size << " at " << begin;
    }
  }
}

TEST(Zeros, OfTheModelItselfLoad) {
  const auto from = [](Index first) { return [=](Index row, Index) { return row >= first; }; };
  EXPECT_EQ(Zeroed().where("embedding", from(900)).damage(), "");
  EXPECT_EQ(Zeroed().all_of("embedding").damage(), "");
  EXPECT_EQ(Zeroed().all_of("mixer.output").all_of("ffn.down").damage(), "");
  EXPECT_EQ(Zeroed().all_of("layers.1.").damage(), "");
  EXPECT_EQ(Zeroed().all_of("layers.3.").damage(), "");
  EXPECT_EQ(Zeroed()
                .where("query", from(96))
                .where("key", from(96))
                .where("value", [](Index row, Index) { return row < 64 || row >= 192; })
                .where("mixer.output", [](Index, Index column) { return column >= 192; })
                .damage(),
            "");
  // Narrower, with a row pruned as well.
  EXPECT_EQ(Zeroed()
                .where("", [](Index row, Index column) { return column >= 64 || row >= 100; })
                .damage(),
            "");
  std::mt19937 random(1);
  for (const unsigned percent : {50, 90, 99}) {
    const auto is_pruned = [&](Index row, Index) {
      return row % 64 >= 40 || random() % 100 < percent;
    };
    EXPECT_EQ(Zeroed().where("ffn.", is_pruned).damage(), "") << percent;
    std::vector<bool> blocks(1024);
    for (auto&& block : blocks) block = random() % 100 < percent;
    const auto is_in_block = [&](Index row, Index column) -> bool {
      return blocks[row / 16 * 24 + column / 16];
    };
    EXPECT_EQ(Zeroed().where("ffn.", is_in_block).damage(), "") << percent;
  }
}

TEST(Zeros, OfPrunedBlocksInEveryMatrixLoad) {
  const Zeroed whole;
  std::mt19937 random(2);
  for (const Index side : {32, 64}) {
    for (const unsigned percent : {70, 90, 90, 90, 97}) {
      Zeroed pruned = whole;
      for (const auto& [name, tensor] : whole.file().tensors) {
        if (tensor.type != "BF16" || tensor.dims.size() != 2) continue;
        const Index width = tensor.dims[1];
        for (Index row = 0; row < tensor.dims[0]; row += side) {
          for (Index column = 0; column < width; column += side) {
            if (random() % 100 >= percent) continue;
            for (Index i = row; i < row + side; ++i) {
              pruned.run(whole.start_of(tensor) + 2 * (i * width + column), 2 * side);
            }
          }
        }
      }
      EXPECT_EQ(pruned.damage(), "") << side << ' ' << percent;
    }
  }
}

TEST(Zeros, InAConvertedFileAreRefusedWithOrWithoutItsChecksum) {
  const ScratchFolder source;
  const auto is_pruned = [](Index row, Index column) { return row >= 40 || column >= 100; };
  write_file(source.copy_model(bundled_model()) / "model.safetensors",
             Zeroed().where("layers.1.ffn.", is_pruned).bytes);
  const fs::path path = source / "converted";
  Context context;
  for (const auto& [name, weights] : detail::kWeightTypes) {
    retain::convert(context, Model::load(source.path()), path,
                    {.weights = weights, .keeps_tokenizer = false, .calibrates = false});
    for (const char* complaint : {"checksum does not match", "bytes of zeros"}) {
      Model::load(path);
      const TensorFile whole = TensorFile::load(path);
      std::string bytes(whole.whole.bytes);
      std::fill_n(
          &bytes[whole.at("layers.2.ffn.up.weight").bytes.data() - whole.whole.bytes.data() + 1111],
          8192, '\0');
      write_file(path, bytes);
      EXPECT_TRUE(refuses([&] { Model::load(path); }, complaint)) << name;
      EXPECT_TRUE(refuses([&] { Model::load(std::as_bytes(std::span(bytes))); }, complaint));
      EXPECT_TRUE(refuses([&] { Tokenizer::load(path); }, complaint));
      TensorFile unsummed = whole;
      unsummed.tensors.erase("checksum");
      write_tensors(unsummed, path);
    }
  }
}

class Overwritten : public testing::Test {
 protected:
  const ScratchFolder folder;
  const fs::path weights = folder.copy_model(bundled_model()) / "model.safetensors";
  const std::string other = Zeroed().all_of("mixer.output").bytes;
  const std::vector<Token> tokens = {1, 2, 3};
  Context context;
};

TEST_F(Overwritten, CopiedFilesLeaveAModelAsItWas) {
  const Model model = Model::load(folder.path());
  overwrite_in_place(folder / "tokenizer.json", read_file(test_data() / "tokenizers/llama.json"));
  for (const std::string& bytes : {std::string(), other}) {
    overwrite_in_place(weights, bytes);
    EXPECT_TRUE(computes_as(model, bundled_model()));
  }
  EXPECT_EQ(save_state(Stream(model)), save_state(Stream(Model::load(bundled_model()))));
}

TEST_F(Overwritten, MappedFilesAreNeitherRunNorSavedNorConverted) {
  const std::string whole = read_file(weights);
  for (const std::string& bytes : {std::string(), other}) {
    write_file(weights, whole);
    fs::last_write_time(weights, fs::last_write_time(bundled_model() / "model.safetensors"));
    const Model model = detail::load_model(folder.path(), 0);
    Stream stream(model);
    stream.feed(context, tokens);
    overwrite_in_place(weights, bytes);
    EXPECT_TRUE(refuses([&] { stream.feed(context, tokens); }, "overwritten while it was in use"));
    EXPECT_TRUE(refuses([&] { save_state(stream); }, "overwritten"));
    const auto convert = [&] {
      retain::convert(context, model, folder / "out",
                      {.weights = WeightType::bf16, .keeps_tokenizer = false});
    };
    EXPECT_TRUE(refuses(convert, "overwritten"));
    EXPECT_FALSE(fs::exists(folder / "out"));
  }
}

TEST_F(Overwritten, MappedFilesLeaveAStreamToBeSavedIfItsModelIsAlreadyKnown) {
  fs::last_write_time(weights, fs::last_write_time(bundled_model() / "model.safetensors"));
  Stream stream(detail::load_model(folder.path(), 0));
  stream.feed(context, tokens);
  const std::vector<std::byte> before = save_state(stream);
  overwrite_in_place(weights, other);
  EXPECT_TRUE(refuses([&] { stream.feed(context, tokens); }, "overwritten"));
  EXPECT_EQ(save_state(stream), before);
}

TEST_F(Overwritten, MappedFilesLeaveNoStreamToBeSavedThatWasRunningThen) {
  fs::last_write_time(weights, fs::last_write_time(bundled_model() / "model.safetensors"));
  Stream stream(detail::load_model(folder.path(), 0));
  save_state(stream);
  const auto meddle = [](void* file, int count, void (*task)(void*, int), void* argument) {
    fs::last_write_time(*static_cast<fs::path*>(file), fs::file_time_type::clock::now());
    for (int i = 0; i < count; ++i) task(argument, i);
  };
  fs::path file = weights;
  Context meddling({.threads = 2, .executor = {meddle, &file}});
  EXPECT_TRUE(refuses([&] { stream.feed(meddling, std::vector<Token>(256, 1)); }, "touched"));
  EXPECT_TRUE(refuses([&] { save_state(stream); }, "touched"));
}

TEST_F(Overwritten, IsNoNameThatAModelLooksFor) {
  const Stream stream(Model::load(folder.path()));
  EXPECT_TRUE(refuses([&] { save_state(stream, folder / "generation_config.json"); }, "a part of"));
  save_state(stream, folder / "story");
}

TEST_F(Overwritten, MappedFilesReadAsZerosPastTheirNewEndAndThatIsAnError) {
  const detail::WholeFile file(weights, 0);
  const volatile char& last = file.bytes().back();
  ASSERT_NE(+last, 0);
  fs::resize_file(weights, 100);
  EXPECT_EQ(+last, 0);
  EXPECT_TRUE(refuses([&] { file.require_unchanged(); }, "overwritten while it was in use"));
}

TEST_F(Overwritten, MappingsOfTheApplicationsOwnStillEndTheProcess) {
  const detail::WholeFile guarded(weights, 0);
  const detail::Descriptor file(open(weights.c_str(), O_RDONLY));
  void* own = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE, file.get(), 0);
  ASSERT_NE(own, MAP_FAILED);
  fs::resize_file(weights, 0);
  EXPECT_DEATH(std::printf("%d", *static_cast<volatile char*>(own)), "");
  munmap(own, 1);
}

TEST_F(Overwritten, IsNotWhatAMappedFileIsThatIsMovedLinkedOrReplaced) {
  const Model model = detail::load_model(folder.path(), 0);
  fs::rename(weights, folder / "moved");
  EXPECT_TRUE(computes_as(model, bundled_model()));
  fs::rename(folder / "moved", weights);
  fs::create_hard_link(weights, folder / "link");
  EXPECT_TRUE(computes_as(model, bundled_model()));
  fs::remove(folder / "link");
  fs::permissions(weights, fs::perms::owner_read);
  EXPECT_TRUE(computes_as(model, bundled_model()));
  write_file(weights, other);
  EXPECT_TRUE(computes_as(model, bundled_model()));
}

TEST(AnotherTokenizer, IsRefusedByAStateButTheSameSavedOtherwiseIsNot) {
  const std::vector<std::byte> state = save_state(Stream(Model::load(bundled_model())));
  const ScratchFolder folder;
  const auto load = [&](const fs::path& model) {
    Stream stream(Model::load(model));
    load_state(stream, state);
  };
  const auto load_with = [&](const std::function<void(nlohmann::json&)>& change) {
    auto file = nlohmann::json::parse(read_file(bundled_model() / "tokenizer.json"));
    change(file["model"]);
    write_file(folder.copy_model(bundled_model()) / "tokenizer.json",
               "\xEF\xBB\xBF" + file.dump(3));
    load(folder.path());
  };
  const auto swap_ids = [](nlohmann::json& bpe) { bpe["vocab"]["!"].swap(bpe["vocab"]["?"]); };
  const auto drop_merge = [](nlohmann::json& bpe) { bpe["merges"].erase(100); };
  EXPECT_TRUE(refuses([&] { load_with(swap_ids); }, "another tokenizer"));
  EXPECT_TRUE(refuses([&] { load_with(drop_merge); }, "another tokenizer"));
  load_with([](nlohmann::json& bpe) {
    for (nlohmann::json& merge : bpe["merges"]) {
      merge = merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>();
    }
  });

  Context context;
  convert(context, Model::load(bundled_model()), folder / "converted", {WeightType::bf16});
  load(folder / "converted");
  EXPECT_NE(detail::tokenizer_fingerprint_of(Model::load(folder / "converted")), "");
  fs::remove(folder / "tokenizer.json");
  load(folder.path());
}

// Stored states hold these.
TEST(AnotherTokenizer, IsToldByAFingerprintThatNeverChanges) {
  const auto of = [](const fs::path& path) {
    return detail::fingerprint_of(Tokenizer::load(path));
  };
  EXPECT_EQ(of(bundled_model()), "fc04ccc919d00ec4");
  EXPECT_EQ(of(test_data() / "tokenizers/llama.json"), "c0ab46707239f37f");
}

}  // namespace
}  // namespace retain::test
