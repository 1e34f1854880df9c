#include "text/tokenizer_files.hpp"

#include "text/samples.hpp"

namespace retain::test {
namespace {

using namespace std::string_literals;
using detail::TokenizerFiles;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr Token kBegin = 1;
constexpr Token kEnd = 2;
constexpr const char* kTemplate = R"({"post_processor": {"type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}},
               {"SpecialToken": {"id": "two"}}],
    "special_tokens": {"<s>": {"ids": [1]}, "two": {"ids": [2, 0]}}}})";

constexpr const char* kOwnDialect = R"({"model_type": "retain"})";

Tokenizer llama_with(const char* patch, const char* config = "{}") {
  return load_files({{"tokenizer.json", llama_json(patch)},
                     {"tokenizer_config.json", config},
                     {"config.json", kOwnDialect}});
}

TEST(TokenizerJson, TakesMergesAsStringsOrAsPairs) {
  const fs::path path = tokenizer_sample("byte_level.json");
  json merges = json::parse(read_file(path))["model"]["merges"];
  for (json& merge : merges) {
    merge = merge[0].get<std::string>() + " " + merge[1].get<std::string>();
  }
  const std::string text = "the quick Emma don't";
  EXPECT_EQ(load_patched(path, {{"model", {{"merges", merges}}}}).encode(text),
            Tokenizer::load(path).encode(text));
}

TEST(TokenizerJson, RefusesByNameWhatItWouldGetWrong) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {R"({"normalizer": {"type": "NFKC"}})", "NFKC"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": " +"}}})", "Regex"},
      {R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Whitespace"}]}})",
       "Whitespace"},
      {R"({"pre_tokenizer": {"type": "Punctuation", "behavior": "Other"}})", "Other"},
      {R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"},
           {"type": "Metaspace"}]}})",
       "only one"},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "x"}})",
       "prepend_scheme"},
      {R"({"decoder": {"type": "WordPiece"}})", "WordPiece"},
      {R"({"decoder": {"type": "ByteLevel"}})", "does not undo"},
      {R"({"post_processor": {"type": "Other"}})", "Other"},
      {R"({"post_processor": {"type": "BertProcessing", "cls": ["x", 9999]}})", "cls[1] is 9999"},
      {R"({"model": {"type": "Unigram"}})", "Unigram"},
      {R"({"model": {"dropout": 0.1}})", "dropout"},
      {R"({"model": {"merges": ["a zzz"]}})", "lacks zzz"},
      {R"({"model": {"vocab": {"zzz": 1e12}}})", "model.vocab.zzz"},
      {R"({"added_tokens": [{"id": 2000, "content": "<x>"}]})", "id is 2000"},
      {R"({"added_tokens": [{"id": 600, "content": ""}]})", "content"}};
  for (const auto& wrong : cases) {
    EXPECT_TRUE(refuses([&] { llama_with(wrong.first); }, wrong.second));
  }
}

TEST(TokenizerJson, UndoesMetaspace) {
  const auto decoded = [](const char* scheme) {
    const json decoder = {{"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", scheme}};
    const Tokenizer tokenizer =
        load_patched(tokenizer_sample("llama.json"), {{"decoder", decoder}});
    return decode(tokenizer, tokenizer.encode("the end"));
  };
  EXPECT_EQ(decoded("first"), "the end");
  EXPECT_EQ(decoded("never"), " the end");
}

TEST(TokenizerJson, GainsTheAddedTokensThatOnlyItsConfigLists) {
  const Token next = static_cast<Token>(llama_with("{}").vocabulary());
  const Tokenizer tokenizer = llama_with("{}", R"({"eos_token": "<b>", "added_tokens_decoder": {
      "1": {"content": "<s>", "special": true},
      "9999": {"content": "<a>", "special": true}, "10000": {"content": "<b>", "special": true}}})");
  EXPECT_THAT(tokenizer.encode("<s><a><b>"), ElementsAre(kBegin, next, next + 1));
  EXPECT_EQ(tokenizer.end_token(), next + 1);
}

TEST(TokenizerJson, AnAddedTokenOfTheVocabularyKeepsItsBytes) {
  const fs::path path = tokenizer_sample("byte_level.json");
  json file = json::parse(read_file(path));
  const Token id = file["model"]["vocab"].at("Ġthe");
  file["added_tokens"].push_back({{"id", id}, {"content", "Ġthe"}});
  const Tokenizer tokenizer = load_patched(path, file);
  EXPECT_THAT(tokenizer.encode("Ġthe"), ElementsAre(id));
  EXPECT_EQ(decode(tokenizer, tokenizer.encode("in the end")), "in the end");
}

TEST(BeginAndEnd, ComeFromTheConfigOrElseThePostProcessorOrElseTheModel) {
  EXPECT_THAT(llama_with("{}").tokens_before_text(), IsEmpty());
  EXPECT_THAT(llama_with("{}").tokens_before_text(kEnd), ElementsAre(kEnd));
  EXPECT_THAT(llama_with("{}").tokens_before_text(300), IsEmpty());
  EXPECT_EQ(llama_with("{}").end_token(), std::nullopt);

  const Tokenizer templated = llama_with(kTemplate);
  EXPECT_THAT(templated.tokens_before_text(kEnd), ElementsAre(kBegin));
  EXPECT_THAT(templated.tokens_after_text(), ElementsAre(kEnd, 0));
  EXPECT_EQ(templated.encode("the"), llama_with("{}").encode("the"));

  const Tokenizer bare =
      llama_with(kTemplate, R"({"add_bos_token": false, "add_eos_token": false})");
  EXPECT_THAT(bare.tokens_before_text(kBegin), IsEmpty());
  EXPECT_THAT(bare.tokens_after_text(), IsEmpty());

  const Tokenizer configured =
      load_files({{"tokenizer.json", llama_json()},
                  {"config.json", kOwnDialect},
                  {"tokenizer_config.json",
                   "\uFEFF{\"add_bos_token\": true, \"add_eos_token\": true,\r\n"
                   "\"bos_token\": {\"content\": \"<s>\"}, \"eos_token\": null}"},
                  {"special_tokens_map.json", R"({"bos_token": "<unk>", "eos_token": "</s>"})"}});
  EXPECT_THAT(configured.tokens_before_text(), ElementsAre(kBegin));
  EXPECT_THAT(configured.tokens_after_text(), ElementsAre(kEnd));
  EXPECT_EQ(configured.end_token(), kEnd);
  EXPECT_TRUE(refuses([] { llama_with("{}", R"({"add_bos_token": true})"); }, "add_bos_token"));
}

TEST(TokenizerFiles, TravelInAConvertedModel) {
  const ScratchFolder folder;
  const TokenizerFiles files = {
      {"tokenizer.json", llama_json()},
      {"tokenizer_config.json", R"({"add_bos_token": true, "bos_token": "<s>"})"}};
  for (const auto& [name, bytes] : files) write_file(folder / name, bytes);
  write_file(folder / "tokenizer.model", "not needed");
  write_file(folder / "config.json", kOwnDialect);
  EXPECT_EQ(detail::read_tokenizer_files(folder.path()), files);
  EXPECT_EQ(detail::read_tokenizer_files(folder / "tokenizer.json"), files);

  const ScratchFolder other;
  write_carrying(files, other / "model");
  EXPECT_EQ(detail::read_tokenizer_files(other / "model"), files);
  EXPECT_THAT(Tokenizer::load(other / "model").tokens_before_text(), ElementsAre(kBegin));

  write_carrying({}, folder / "model");
  EXPECT_THAT(detail::read_tokenizer_files(folder / "model"), IsEmpty());
}

TEST(TokenizerFiles, AreFoundBesideAFileOfWeights) {
  const ScratchFolder folder;
  write_file(folder / "tokenizer.json", llama_json());
  for (const fs::path& weights :
       {bundled_model() / "model.safetensors", test_data() / "tensors/plain.pt",
        test_data() / "tensors/old.pt"}) {
    write_file(folder / "weights", read_file(weights));
    EXPECT_EQ(Tokenizer::load(folder / "weights").bytes(kBegin), "<s>");
  }
}

TEST(TokenizerFiles, AreFoundInAHuggingFaceCache) {
  const ScratchFolder repository;
  fs::create_directories(repository / "snapshots/abc");
  write_file(repository / "blob", llama_json());
  fs::create_symlink("../../blob", repository / "snapshots/abc/tokenizer.json");
  EXPECT_EQ(Tokenizer::load(repository.path()).bytes(kBegin), "<s>");
}

TEST(TokenizerFiles, SayWhatIsWrong) {
  EXPECT_TRUE(refuses([] { load_files({{"vocab.json", "{}"}}); }, "holds no tokenizer"));
  for (const char* name : {"tokenizer.json", "tokenizer.model"}) {
    EXPECT_TRUE(refuses(
        [&] {
          load_files({{name, "version https://git-lfs.github.com/"}});
        },
        "LFS"));
    EXPECT_TRUE(refuses([&] { load_files({{name, "\xFF\xFE{\0}\0"s}}); }, "UTF-16"));
  }
}

class SentencePiece : public testing::Test {
 protected:
  void SetUp() override {
    if (detail::has_sentence_piece()) return;
    EXPECT_TRUE(refuses([] { load(); }, "no SentencePiece"));
    GTEST_SKIP() << "This build has no SentencePiece.";
  }
  static std::string model() { return read_file(tokenizer_sample("llama.model")); }
  static Tokenizer load(const char* config = "{}", const char* added = "{}") {
    return load_files({{"tokenizer.model", model()},
                       {"config.json", kOwnDialect},
                       {"tokenizer_config.json", config},
                       {"added_tokens.json", added}});
  }
};

TEST_F(SentencePiece, FindsSpecialTokensAndFollowsTheConfig) {
  const auto spelt = [](const Tokenizer& tokenizer) {
    std::string text;
    for (const Token token : tokenizer.encode("a<s>a")) text += tokenizer.bytes(token);
    return text;
  };
  EXPECT_THAT(load().encode("<s></s>"), ElementsAre(kBegin, kEnd));
  EXPECT_EQ(spelt(load()), " a<s> a");
  EXPECT_EQ(spelt(load(R"({"legacy": false})")), " a<s>a");
  EXPECT_EQ(spelt(load(R"({"add_prefix_space": false})")), "a<s>a");
  EXPECT_THAT(load(R"({"add_bos_token": true})").tokens_before_text(), ElementsAre(kBegin));
  EXPECT_EQ(load().end_token(), kEnd);
}

TEST_F(SentencePiece, TakesAddedTokensFromEitherFile) {
  EXPECT_THAT(load("{}", R"({"<pad>": 550})").encode("<pad>"), ElementsAre(550));
  const Tokenizer tokenizer = load(R"({"added_tokens_decoder": {
      "551": {"content": "<pad>", "special": true, "rstrip": true}}})");
  EXPECT_THAT(tokenizer.encode("<pad>  "), ElementsAre(551));
  EXPECT_TRUE(tokenizer.is_special(551));
  EXPECT_TRUE(refuses([] { load(R"({"added_tokens_decoder": {"-1": {}}})"); }, "must be an id"));
}

TEST_F(SentencePiece, RefusesByNameWhatItWouldGetWrong) {
  const auto with = [](const std::string& fields) {
    return [=] { load_files({{"tokenizer.model", model() + fields}}); };
  };
  EXPECT_TRUE(refuses(with("\x12\2\x18\3"), "model_type"));
  EXPECT_TRUE(refuses(with("\x12\3\xC0\1\1"), "treat_whitespace_as_suffix"));
  EXPECT_TRUE(refuses(with("\x1A\2\x28\0"s), "escape_whitespaces"));
}

TEST_F(SentencePiece, SurvivesDamageInSilence) {
  const std::string whole = read_file(tokenizer_sample("unigram.model"));
  const auto use = [](const std::string& bytes) {
    Tokens tokens;
    detail::parse_tokenizer({{"tokenizer.model", bytes}}, "x")
        .model->encode("the e\u0301\uFB01\n\u3000歪", detail::WordModel::After::nothing, tokens);
  };
  testing::internal::CaptureStderr();
  for (std::size_t place = 0; place < whole.size(); place += 3) {
    EXPECT_THROW(use(whole.substr(0, place)), Error) << place;
    std::string changed = whole;
    changed[place] = static_cast<char>(changed[place] ^ (1 << place % 8));
    try {
      use(changed);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("tokenizer.model"));
    }
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

}  // namespace
}  // namespace retain::test
