// A few of the rules that tests/python/test_tokenizer_settings.py holds to transformers.
#include "text/plain_ranges.hpp"
#include "text/samples.hpp"

namespace retain::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

detail::TokenizerFiles checkpoint_files(const char* model_type, const char* config,
                                        const std::string& tokenizer = llama_json()) {
  return {{"config.json", json{{"model_type", model_type}, {"_name_or_path", "/home/x"}}.dump()},
          {"tokenizer_config.json", config},
          {"tokenizer.json", tokenizer}};
}

std::string spelt_out(const detail::TokenizerFiles& files, std::string_view text) {
  const Tokenizer tokenizer = load_files(files);
  return bytes_of(tokenizer, tokenizer.encode(text));
}

TEST(AutoTokenizer, TakesTheStepsFromTheClassThatTheModelAllows) {
  const char* llama = R"({"tokenizer_class": "LlamaTokenizerFast"})";
  EXPECT_EQ(spelt_out(checkpoint_files("llama", llama), " a<s>a"), " a<s>a");
  EXPECT_EQ(spelt_out(checkpoint_files("mistral", llama), " a<s>a"), "  a<s> a");
  EXPECT_EQ(spelt_out(checkpoint_files("retain", llama), " a<s>a"), "  a<s> a");
  const char* legacy = R"({"tokenizer_class": "LlamaTokenizer", "legacy": true})";
  EXPECT_EQ(spelt_out(checkpoint_files("llama", legacy), " a<s>a"), " a<s> a");

  const std::string gpt2 = read_file(tokenizer_sample("byte_level.json"));
  EXPECT_EQ(spelt_out(checkpoint_files("llama", llama, gpt2), "e\u0301"), "e\u0301");
  EXPECT_EQ(spelt_out(checkpoint_files("qwen2", llama, gpt2), "e\u0301"), "\u00E9");
}

TEST(AutoTokenizer, FeedsABeginTokenOnlyIfThePostProcessorDoes) {
  const char* config = R"({"add_bos_token": true, "bos_token": "<s>"})";
  const std::string offsets_only = llama_json(R"({"post_processor": {"type": "ByteLevel"}})");
  EXPECT_THAT(load_files(checkpoint_files("llama", config, offsets_only)).tokens_before_text(1),
              IsEmpty());
  const std::string marked = llama_json(
      R"({"post_processor": {"type": "BertProcessing", "cls": ["<s>", 1], "sep": ["</s>", 2]}})");
  EXPECT_THAT(load_files(checkpoint_files("llama", R"({"add_bos_token": false})", marked))
                  .tokens_before_text(),
              ElementsAre(1));
}

TEST(AutoTokenizer, AddsTheTokensThatTheSettingsName) {
  const auto next = static_cast<Token>(load_files(checkpoint_files("llama", "{}")).vocabulary());
  const Tokenizer tokenizer = load_files(
      checkpoint_files("llama", R"({"additional_special_tokens": ["<a>"], "eos_token": "<b>"})"));
  EXPECT_THAT(tokenizer.encode("<b><a>"), ElementsAre(next, next + 1));
  EXPECT_EQ(tokenizer.end_token(), next);
  EXPECT_GT(load_files(checkpoint_files("llama", R"({"split_special_tokens": true})"))
                .encode("<s>")
                .size(),
            1U);
  EXPECT_TRUE(
      refuses([] { load_files(checkpoint_files("llama", R"({"eos_token": 2})")); }, "eos_token"));
}

TEST(AutoTokenizer, KeepsAnEndTokenThatIsNotCalledSpecialOutOfAMessage) {
  const detail::TokenizerData data =
      detail::parse_tokenizer(checkpoint_files("llama", R"({"eos_token": "<right>"})"), "test");
  const std::array<detail::ByteRange, 1> plain = {{{0, 7}}};
  EXPECT_THAT(encode_with_plain_ranges(data, "<right>", {}), ElementsAre(data.end_token));
  EXPECT_GT(encode_with_plain_ranges(data, "<right>", plain).size(), 1U);
}

TEST(AutoTokenizer, DropsAByteWithNoTokenHoweverTheTextArrives) {
  json file = json::parse(read_file(tokenizer_sample("byte_level.json")));
  file.merge_patch(json::parse(R"({"model": {"vocab": {"~": null}}, "added_tokens": [],
                                   "pre_tokenizer": {"use_regex": false}})"));
  const Tokenizer tokenizer = load_files(checkpoint_files("llama", "{}", file.dump()));
  TextEncoder encoder(tokenizer);
  EXPECT_EQ(encode_in_pieces(encoder, "t~h~~e", 1), tokenizer.encode("the"));
}

TEST(AutoTokenizer, NeedsNoLibraryForLlamasTokenizerModel) {
  const Tokenizer tokenizer =
      load_files({{"tokenizer.model", read_file(tokenizer_sample("llama.model"))},
                  {"tokenizer_config.json",
                   R"({"tokenizer_class": "LlamaTokenizer", "add_bos_token": true})"}});
  EXPECT_EQ(bytes_of(tokenizer, tokenizer.encode(" the<s>歪")), " the<s>歪");
  EXPECT_THAT(tokenizer.tokens_before_text(), ElementsAre(1));
}

TEST(AutoTokenizer, GivesAConvertedModelAllThatItReadsAndLeavesAnOlderOneAsItWas) {
  const ScratchFolder folder;
  detail::TokenizerFiles files = checkpoint_files(
      "llama",
      R"({"tokenizer_class": "LlamaTokenizer", "add_bos_token": true, "bos_token": "<s>"})");
  files.insert({{"special_tokens_map.json", "{}"},
                {"added_tokens.json", "{}"},
                {"chat_template.jinja", "text"}});
  for (const auto& [name, bytes] : files) write_file(folder / name, bytes);
  files["config.json"] = R"({"model_type":"llama"})";
  EXPECT_EQ(detail::read_tokenizer_files(folder.path()), files);

  const auto converted = [&] {
    write_carrying(files, folder / "converted");
    return Tokenizer::load(folder / "converted");
  };
  EXPECT_EQ(converted().encode(" a<s>a"), Tokenizer::load(folder.path()).encode(" a<s>a"));
  EXPECT_THAT(converted().tokens_before_text(), IsEmpty());
  files.erase("config.json");
  EXPECT_EQ(bytes_of(converted(), converted().encode(" a<s>a")), "  a<s> a");
  EXPECT_THAT(converted().tokens_before_text(), ElementsAre(1));
}

Tokenizer splitting_at(const std::string& expression) {
  const json step = {
      {"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", expression}}}};
  return load_patched(tokenizer_sample("llama.json"), {{"pre_tokenizer", step}});
}

TEST(SplitPattern, IsRefusedByNameIfItsMeaningIsNotKnown) {
  const std::vector<std::pair<std::string, const char*>> cases = {
      {R"(\h)", R"('\h')"},
      {R"((a)\1)", R"('\1')"},
      {"a(?i)b", "'(?i)'"},
      {"[a&&b]", "'&&'"},
      {"[[:alpha:]]", "'[:'"},
      {R"([\W])", R"('\W')"},
      {"(*FAIL)", "'*'"},
      {R"(\xE9)", R"('\xE9')"},
      {"(a", "ends too soon"},
      {"[a", "ends too soon"},
      {"a)", "')'"},
      {R"(\p{Nonsense})", "cannot compile"},
      {std::string(99, '('), "nest"},
      {"(?<=a{999})", "looks back"}};
  for (const auto& wrong : cases) {
    EXPECT_TRUE(refuses([&] { splitting_at(wrong.first); }, wrong.second)) << wrong.first;
  }
}

TEST(SplitPattern, MayRepeatAGroupOftenButNotBacktrackWithoutEnd) {
  const std::string text = std::string(20'000, 'a') + "!";
  const Tokenizer tokenizer = splitting_at("(a|bc)+");
  EXPECT_EQ(bytes_of(tokenizer, tokenizer.encode(text)), " " + text);
  EXPECT_TRUE(refuses([&] { splitting_at("(a+)+$").encode(text.substr(19'900)); }, "limit"));
}

}  // namespace
}  // namespace retain::test
