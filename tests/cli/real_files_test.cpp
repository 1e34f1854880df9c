// Files as people really have them.
#include "support/files.hpp"

namespace retain::test {
namespace {

using namespace std::string_literals;

fs::path sharded() { return test_data() / "golden/models/fla_bf16_sharded"; }

fs::path first_shard(const ScratchFolder& folder) {
  const auto index = nlohmann::json::parse(read_file(folder / "model.safetensors.index.json"));
  return folder / index["weight_map"].front().get<std::string>();
}

Exit inspect(const ScratchFolder& folder) { return run_retain({"inspect", folder.path()}); }

TEST(InPlaceOfAShard, EachWrongFileIsNamedWithWhatToDo) {
  const ScratchFolder folder;
  folder.copy_model(sharded());
  const std::string whole = read_file(first_shard(folder));
  for (const auto& [bytes, advice] : std::vector<std::pair<std::string, std::string>>{
           {"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "run 'git lfs pull'"},
           {"GGUF\3\0\0\0\1\0\0\0"s, "GGUF file, which is llama.cpp's format; get the model as"},
           {"\n<!DOCTYPE html>\n<html>", "is a web page; download the file itself"},
           {std::string(whole.size(), '\0'), "unfinished download does; get it again"},
           {whole.substr(0, whole.size() / 2), "cut short; if its download or copy did not finish"},
           {whole.substr(0, 100), "get it again"},
           {whole.substr(0, 5), "get it again"},
           {"", "is empty; if its download"}}) {
    write_file(first_shard(folder), bytes);
    EXPECT_TRUE(inspect(folder).refused(advice));
    EXPECT_TRUE(inspect(folder).refused(first_shard(folder)));
  }
  fs::remove(first_shard(folder));
  EXPECT_TRUE(inspect(folder).refused("that shard is missing; download it"));
}

TEST(AConfiguration, ThatIsCutShortOrWideSaysWhatToDo) {
  const ScratchFolder folder;
  const std::string whole = read_file(folder.copy_model(sharded()) / "config.json");
  for (const std::size_t size : {std::size_t{1}, std::size_t{5}, whole.size() - 1}) {
    write_file(folder / "config.json", whole.substr(0, size));
    EXPECT_TRUE(inspect(folder).refused("get it again"));
  }
  write_file(folder / "config.json", whole + "x");
  EXPECT_FALSE(inspect(folder).refused("get it again"));
  write_file(folder / "config.json", "{\0\0\0}\0\0\0"s);
  EXPECT_TRUE(inspect(folder).refused("UTF-32"));
}

TEST(AShard, CannotLieOutsideItsDirectory) {
  const ScratchFolder folder;
  folder.copy_model(sharded());
  for (const std::string& name :
       {".."s, "."s, "../x"s, "a\0b"s, ""s, first_shard(folder).native()}) {
    write_file(folder / "model.safetensors.index.json",
               nlohmann::json{{"weight_map", {{"x", name}}}}.dump());
    EXPECT_TRUE(inspect(folder).refused("must lie beside its index")) << name;
  }
}

TEST(AGgufFile, IsNamedAloneOrInADirectory) {
  const ScratchFolder folder;
  write_file(folder / "model-q4.gguf", "GGUF\3\0\0\0\1\0\0\0"s);
  EXPECT_TRUE(run_retain({"generate", "--model", folder / "model-q4.gguf"}).refused("a GGUF file"));
  EXPECT_TRUE(inspect(folder).refused("model-q4.gguf is a GGUF file"));
  write_file(folder / "config.json", read_file(sharded() / "config.json"));
  EXPECT_TRUE(inspect(folder).refused("model-q4.gguf is a GGUF file"));
}

std::string encode_wide(std::u32string_view text, int width, bool is_big_endian) {
  std::string bytes;
  for (const char32_t code : text) {
    for (int i = 0; i < width; ++i) {
      bytes += static_cast<char>(code >> 8 * (is_big_endian ? width - 1 - i : i));
    }
  }
  return bytes;
}

TEST(WideText, IsRefusedInEitherOrderWithOrWithoutAMark) {
  for (const char32_t* text : {U"\uFEFFIt", U"\uFEFF这是真理\n", U"It is a truth"}) {
    for (const bool is_big_endian : {false, true}) {
      EXPECT_TRUE(run_retain({"tokenize"}, encode_wide(text, 2, is_big_endian)).refused("UTF-16"));
      EXPECT_TRUE(run_retain({"tokenize"}, encode_wide(text, 4, is_big_endian)).refused("UTF-32"));
    }
  }
  EXPECT_TRUE(
      run_retain({"generate", "-i"}, encode_wide(U"\uFEFFIt\n", 2, false)).refused("iconv"));
  EXPECT_TRUE(run_retain({"score"}, "\x1F\x8B\x08 and so on").refused("gzip; unpack it"));
  for (const std::string& stray : {"\xFF\xFE stray bytes"s, "a\0b\0 and a few NULs"s}) {
    EXPECT_EQ(run_retain({"tokenize"}, stray).status, 0);
  }
}

TEST(Ids, MayComeAsABigEndianNumPyArray) {
  const ScratchFolder folder;
  const std::string header = "{'descr': '>i2', 'fortran_order': False, 'shape': (3,), }";
  write_file(folder / "my ids.npy",
             "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + "\0\1\1\2\0\3"s);
  write_tensors({"", {{"input_ids", tensor_of<Index>("I64", {3}, {1, 258, 3})}}, {}},
                folder / "ids");
  EXPECT_EQ(run_retain({"score", "--json", "--ids", folder / "my ids.npy"}).json()["perplexity"],
            run_retain({"score", "--json", "--ids", folder / "ids"}).json()["perplexity"]);
}

TEST(Inspect, DoesNotPadEveryRowToOneLongName) {
  const ScratchFolder folder;
  TensorFile file;
  file.metadata[std::string(100'000, 'x')] = "";
  for (int i = 0; i < 1000; ++i) file.metadata[std::to_string(i)] = "";
  write_tensors(file, folder / "file");
  const Exit exit = run_retain({"inspect", folder / "file"});
  EXPECT_EQ(exit.status, 0);
  EXPECT_LT(exit.out.size(), 200'000U);
}

}  // namespace
}  // namespace retain::test
