#include <cstdlib>
#include <random>

#include "base/strings/utf8.hpp"
#include "text/samples.hpp"

namespace retain::test {
namespace {

std::string repeat(std::string_view part, std::size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += part;
  return text;
}

void expect_settings(const fs::path& folder, const json& expected) {
  const Tokenizer tokenizer = Tokenizer::load(folder);
  const auto end =
      expected.at("end").is_null() ? std::nullopt : std::optional(expected["end"].get<Token>());
  EXPECT_EQ(tokenizer.end_token(), end);
  // Whatever begin token the model names.
  EXPECT_EQ(tokenizer.tokens_before_text(0), expected.at("before").get<Tokens>());
  EXPECT_EQ(tokenizer.tokens_after_text(), expected.at("after").get<Tokens>());
  EXPECT_EQ(json(tokenizer_data_of(folder).named_tokens), expected.at("named"));
}

/// Holds the files with this extension to the ids and text that cases.json lists.
void expect_cases(const std::string& extension) {
  const char* other = std::getenv("RETAIN_TOKENIZERS");
  const fs::path folder = other != nullptr ? fs::path(other) : tokenizer_sample("");
  const json cases = json::parse(read_file(folder / "cases.json"));
  int count = 0;
  for (const json& variant : cases.at("variants")) {
    const fs::path path = folder / variant.at("file").get<std::string>();
    if (path.extension() != extension) continue;
    const json patch = variant.value("patch", json::object());
    SCOPED_TRACE(path.native() + patch.dump());
    const Tokenizer tokenizer = load_patched(path, patch);
    if (variant.contains("settings")) expect_settings(path, variant["settings"]);
    TextEncoder encoder(tokenizer);
    const json& texts = cases.at("texts").at(variant.at("texts"));
    for (std::size_t i = 0; i < texts.size(); ++i, ++count) {
      const std::string text = texts[i];
      const std::string shown = detail::printable(text.substr(0, 300));
      const Tokens ids = variant.at("ids").at(i);
      ASSERT_EQ(tokenizer.encode(text), ids) << shown;
      for (const std::size_t piece : {1, 3, 7}) {
        ASSERT_EQ(encode_in_pieces(encoder, text, piece), ids) << shown;
      }
      if (i < variant.at("decoded").size()) {
        ASSERT_EQ(decode(tokenizer, ids), variant["decoded"][i].get<std::string>()) << shown;
      }
    }
  }
  EXPECT_GT(count, 0);
}

TEST(TokenizerCases, HaveHuggingFacesIdsHoweverTheTextArrives) { expect_cases(".json"); }

TEST(TokenizerCases, HaveAutoTokenizersIdsHoweverTheTextArrives) {
  if (std::getenv("RETAIN_TOKENIZERS") == nullptr) {
    GTEST_SKIP() << "tests/python/test_tokenizer_settings.py makes these cases.";
  }
  expect_cases("");
}

TEST(TokenizerCases, HaveSentencePiecesIdsHoweverTheTextArrives) {
  if (!detail::has_sentence_piece()) GTEST_SKIP() << "This build has no SentencePiece.";
  expect_cases(".model");
}

struct Family {
  const char* name;
  const char* file;
  const char* patch = "{}";
};

class EachFamily : public testing::TestWithParam<Family> {
 protected:
  void SetUp() override {
    if (fs::path(GetParam().file).extension() == ".model" && !detail::has_sentence_piece()) {
      GTEST_SKIP() << "This build has no SentencePiece.";
    }
  }
  static Tokenizer load() {
    return load_patched(tokenizer_sample(GetParam().file), json::parse(GetParam().patch));
  }
};

INSTANTIATE_TEST_SUITE_P(
    Tokenizers, EachFamily,
    testing::Values(
        Family{"Gpt2", "byte_level.json"},
        Family{"NeoX", "byte_level.json", R"({"normalizer": {"type": "NFC"}})"},
        Family{"Split", "byte_level.json", R"({"model": {"ignore_merges": true}, "pre_tokenizer": {
                   "type": "Sequence", "pretokenizers": [
                   {"type": "Split", "behavior": "Isolated",
                    "pattern": {"Regex": " ?\\p{L}+\\b|'+|\\s*\\n+|\\s+(?!\\S)|\\s+"}},
                   {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]}})"},
        Family{"Llama", "llama.json"},
        Family{"Metaspace", "llama.json",
               R"({"normalizer": null, "model": {"byte_fallback": false}, "pre_tokenizer": {
                   "type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}})"},
        Family{"SentencePiece", "llama.model"}, Family{"Trimming", "trimming.model"},
        Family{"Unigram", "unigram.model"}),
    [](const auto& info) { return info.param.name; });

TEST_P(EachFamily, TakesBrokenTextHoweverItArrives) {
  const Tokenizer tokenizer = load();
  TextEncoder encoder(tokenizer);
  EXPECT_EQ(tokenizer.encode(""), Tokens());
  const std::string_view alphabet =
      "\xE6\xAD\xAA\xFF\xC3\xA9\xF0\x9F\x98\x80\xED\xA0\xC0\xCC\x81 e'\n<";
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string text(random() % 12, ' ');
    for (char& byte : text) byte = alphabet[random() % alphabet.size()];
    ASSERT_EQ(encode_in_pieces(encoder, text, 1), tokenizer.encode(text))
        << detail::printable(text);
  }
}

TEST_P(EachFamily, HoldsLittleOfAnEndlessRunAndCutsItAlikeHoweverItArrives) {
  const Tokenizer tokenizer = load();
  TextEncoder encoder(tokenizer);
  for (const char* part : {"the", "\n", "'", "\u3000", "\u0301\u0323", "歪", "\xFF"}) {
    const std::string text = "a" + repeat(part, 140'000) + "<mask>s end";
    EXPECT_EQ(encode_in_pieces(encoder, text, 1), tokenizer.encode(text)) << part;
  }
  const std::string text = repeat("'", 400'000);
  Tokens tokens;
  encoder.push(text, tokens);
  EXPECT_GT(bytes_of(tokenizer, tokens).size(), text.size() - (80 << 10));
}

TEST_P(EachFamily, ContinuesATextWithNoSecondPrefix) {
  const Tokenizer tokenizer = load();
  TextEncoder encoder(tokenizer, {.continues = true});
  for (const char* rest : {" quick", "quick", " the end"}) {
    const Tokens tokens = encode_in_pieces(encoder, rest, 1);
    EXPECT_EQ(tokens, tokenizer.encode(rest, {.continues = true}));
    EXPECT_EQ(decode(tokenizer, tokens, {.is_at_start = false}), rest);
  }
}

TEST(TextEncoder, GivesAWordAsSoonAsItIsCertain) {
  const Tokenizer tokenizer = Tokenizer::load(bundled_model());
  Tokens tokens;
  TextEncoder(tokenizer).push("It is a tru", tokens);
  EXPECT_EQ(bytes_of(tokenizer, tokens), "It is a");

  const Tokenizer llama = Tokenizer::load(tokenizer_sample("llama.json"));
  tokens.clear();
  TextEncoder(llama).push("the\nEm", tokens);
  EXPECT_EQ(bytes_of(llama, tokens), " the\n");
}

TEST(TextEncoder, KeepsCrlfAByteOrderMarkAndInvalidBytes) {
  const std::string text = "\uFEFFa\r\nb\xFF\xE6\xAD c\xE6";
  const Tokenizer gpt2 = Tokenizer::load(tokenizer_sample("byte_level.json"));
  EXPECT_EQ(bytes_of(gpt2, gpt2.encode(text)), text);
  const Tokenizer llama = Tokenizer::load(tokenizer_sample("llama.json"));
  EXPECT_EQ(bytes_of(llama, llama.encode(text)), " " + text);

  const Tokenizer lacking =
      load_patched(tokenizer_sample("byte_level.json"),
                   json::parse(R"({"model": {"vocab": {"ÿ": null}}, "added_tokens": []})"));
  EXPECT_EQ(bytes_of(lacking, lacking.encode("a\xFF")), "a\uFFFD");
}

TEST(TextEncoder, CutsALongWordWithoutChangingItsIds) {
  const Tokenizer tokenizer = Tokenizer::load(bundled_model());
  const detail::TokenizerData data = tokenizer_data_of(bundled_model());
  // Two that offer places to cut, one short enough to be held, and two that force a cut.
  for (const std::string& word : {repeat("everything", 65'000) + repeat("Qthereisnothing", 150'000),
                                  repeat(repeat("l", 60'001) + "Q", 200'000), repeat("l", 65'536),
                                  "i" + repeat("l", 200'000), repeat("there", 200'000)}) {
    Tokens uncut;
    data.model->encode(word, detail::WordModel::After::nothing, uncut);
    EXPECT_EQ(tokenizer.encode(word), uncut);
  }
}

TEST(TextEncoder, AByteWithNoTokenIsAnErrorThatChangesNothing) {
  const Tokenizer tokenizer =
      load_patched(tokenizer_sample("byte_level.json"),
                   json::parse(R"({"model": {"vocab": {"~": null}}, "added_tokens": []})"));
  TextEncoder encoder(tokenizer);
  Tokens tokens;
  encoder.push("the qu", tokens);
  EXPECT_TRUE(refuses([&] { encoder.push("een ~ a b", tokens); }, "no token for '~'"));
  encoder.push("ick", tokens);
  encoder.finish(tokens);
  EXPECT_EQ(tokens, tokenizer.encode("the quick"));
}

}  // namespace
}  // namespace retain::test
