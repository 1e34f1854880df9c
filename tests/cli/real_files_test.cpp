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

double perplexity_of(std::string_view bytes, std::vector<std::string> flags = {}) {
  flags.insert(flags.begin(), {"score", "--json"});
  const Exit exit = run_retain(flags, bytes);
  EXPECT_EQ(exit.status, 0) << exit.errors;
  return exit.json()["perplexity"];
}

TEST(SavedText, ScoresAndPromptsAsTheCleanTextDoes) {
  const std::string clean = "Émma said:\n\nIt is a truth.\n";
  const double expected = perplexity_of(clean);
  const std::string windows = "\uFEFFÉmma said:\r\n\r\nIt is a truth.\r\n";
  EXPECT_EQ(perplexity_of(windows), expected);
  EXPECT_EQ(perplexity_of("Émma said:\r\rIt is a truth.\r"), expected);
  EXPECT_EQ(perplexity_of("\xC9mma said:\n\nIt is a truth.\n", {"--encoding", "latin1"}), expected);
  for (const bool is_big_endian : {false, true}) {
    const std::string wide =
        encode_wide(U"\uFEFFÉmma said:\r\n\r\nIt is a truth.\r\n", 2, is_big_endian);
    EXPECT_EQ(perplexity_of(wide, {"--encoding", "utf-16"}), expected);
    EXPECT_EQ(perplexity_of(wide, {"--encoding", is_big_endian ? "utf-16be" : "utf-16le"}),
              expected);
  }
  EXPECT_GT(perplexity_of(windows, {"--raw"}), expected);

  const auto generate = [](const std::string& prompt, std::string_view input) {
    return run_retain({"generate", prompt, "--seed", "1", "-n", "20"}, input).out;
  };
  EXPECT_EQ(generate(windows, ""), generate(clean, ""));
  EXPECT_EQ(generate("-", windows), generate(clean, ""));
}

TEST(SavedText, MayBeCutByAReadAnywhere) {
  for (const std::size_t before : {8189, 8190, 8191}) {
    const ScratchFolder folder;
    write_file(folder / "text", std::string(before, ' ') + "\r\n歩");
    EXPECT_EQ(run_retain({"score", "--json", folder / "text"}).json()["bytes"], before + 4);
  }
}

TEST(SavedText, ThatBeliesItsEncodingIsRefused) {
  const std::string big_endian = encode_wide(U"\uFEFFIt is a truth", 2, true);
  EXPECT_EQ(run_retain({"score", "--encoding=utf-16"}, big_endian).status, 0);
  for (const char* wrong : {"--encoding=utf-16le", "--encoding=latin1"}) {
    EXPECT_TRUE(run_retain({"score", wrong}, big_endian).refused("give another --encoding"));
  }
}

TEST(SavedText, ThatIsNotValidIsRefusedWithItsOffset) {
  const std::vector<std::pair<std::string, int>> faults = {
      {"caf\xE9 au lait", 3},
      {"caf\xC3", 3},
      {std::string(9000, ' ') + "\xED\xA0\x80", 9000},
      {"ab\xF7\xBF\xBF\xBF", 2},
      {encode_wide(U"\uFEFF这是真理", 2, false), 0},
      {encode_wide(U"It is", 2, false), 1},
      {"\xFD\x37zXZ", 0}};
  for (const auto& [bytes, offset] : faults) {
    for (const std::vector<std::string>& command :
         {std::vector<std::string>{"score"},
          {"generate", "-"},
          {"generate", "-i"},
          {"chat", "--model", chat_model()},
          {"resolution", "-", "--model", bundled_model()}}) {
      const Exit exit = run_retain(command, bytes);
      EXPECT_TRUE(exit.refused("offset " + std::to_string(offset) + ";")) << command[0];
      EXPECT_THAT(exit.errors, testing::ContainsRegex("--encoding.*--raw"));
    }
    EXPECT_EQ(run_retain({"tokenize"}, bytes).status, 0);
  }
  EXPECT_TRUE(run_retain({"generate", "caf\xE9 au lait"}).refused("offset 3"));
  EXPECT_TRUE(run_retain({"score", "--encoding", "klingon"}).refused("'klingon' is not known"));
  EXPECT_TRUE(run_retain({"score", "--encoding", "latin1", "--raw"}).refused("not both"));
}

TEST(SavedText, HasNoControlCharacterInJson) {
  EXPECT_THAT(run_retain({"score", "--lines"}, "a\x1B\x7F\u009Bé").out,
              testing::HasSubstr(R"("a\u001b\u007f\u009bé")"));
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
