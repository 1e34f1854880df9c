#include "retain/tokenizer.hpp"

#include <random>

#include "support/files.hpp"
#include "text/tokenizer_data.hpp"
#include "text/utf8.hpp"

namespace retain::test {
namespace {

using nlohmann::json;
using Tokens = std::vector<Token>;

Tokenizer load_patched(const json& patch) {
  json file = json::parse(read_file(test_data() / "tokenizer.json"));
  file.merge_patch(patch);
  const ScratchFolder folder;
  write_file(folder / "tokenizer.json", file.dump());
  return Tokenizer::load(folder.path());
}

Tokens encode_in_pieces(TextEncoder& encoder, std::string_view text, std::size_t piece) {
  Tokens tokens;
  for (std::size_t first = 0; first < text.size(); first += piece) {
    encoder.push(text.substr(first, piece), tokens);
  }
  encoder.finish(tokens);
  return tokens;
}

std::string bytes_of(const Tokenizer& tokenizer, const Tokens& tokens) {
  std::string bytes;
  for (const Token token : tokens) bytes += tokenizer.bytes(token);
  return bytes;
}

std::string repeat(std::string_view part, std::size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += part;
  return text;
}

TEST(Tokenizer, GivesHuggingFacesIdsHoweverTheTextArrives) {
  const json cases = json::parse(read_file(test_data() / "tokenizer_cases.json"));
  ASSERT_EQ(cases["variants"].size(), 3U);
  for (const json& variant : cases["variants"]) {
    const Tokenizer tokenizer = load_patched({{"pre_tokenizer", variant["options"]}});
    TextEncoder encoder(tokenizer);
    for (std::size_t i = 0; i < cases["texts"].size(); ++i) {
      const std::string text = cases["texts"][i];
      const Tokens ids = variant["ids"][i];
      ASSERT_EQ(tokenizer.encode(text), ids) << variant["options"] << cases["texts"][i];
      for (const std::size_t piece : {1, 2, 3, 7}) {
        ASSERT_EQ(encode_in_pieces(encoder, text, piece), ids)
            << variant["options"] << cases["texts"][i];
      }
    }
  }
}

TEST(Tokenizer, TakesMergesAsStringsOrAsPairs) {
  json merges = json::parse(read_file(test_data() / "tokenizer.json"))["model"]["merges"];
  for (json& merge : merges) {
    merge = merge[0].get<std::string>() + " " + merge[1].get<std::string>();
  }
  const std::string text = "the quick Emma don't";
  EXPECT_EQ(load_patched({{"model", {{"merges", merges}}}}).encode(text),
            Tokenizer::load(test_data()).encode(text));
}

TEST(Tokenizer, GivesAWordAsSoonAsItIsCertain) {
  const Tokenizer tokenizer = Tokenizer::load(bundled_model());
  TextEncoder encoder(tokenizer);
  Tokens tokens;
  encoder.push("It is a tru", tokens);
  EXPECT_EQ(bytes_of(tokenizer, tokens), "It is a");
}

TEST(Tokenizer, LosesNoByteOfBrokenText) {
  const Tokenizer tokenizer = Tokenizer::load(test_data());
  TextEncoder encoder(tokenizer);
  const std::string_view alphabet = "\xE6\xAD\xAA\xFF\xC3\xA9\xF0\x9F\x98\x80\xED\xA0\xC0 a'\n<";
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string text(random() % 12, ' ');
    for (char& byte : text) byte = alphabet[random() % alphabet.size()];
    const Tokens tokens = tokenizer.encode(text);
    ASSERT_EQ(bytes_of(tokenizer, tokens), text);
    ASSERT_EQ(encode_in_pieces(encoder, text, 1), tokens) << detail::printable(text);
  }
}

TEST(Tokenizer, CutsALongWordWithoutChangingItsIds) {
  const Tokenizer tokenizer = Tokenizer::load(bundled_model());
  const detail::TokenizerData data =
      detail::read_tokenizer_json(bundled_model() / "tokenizer.json");
  // Two that offer places to cut, one short enough to be held, and two that force a cut.
  for (const std::string& word : {repeat("everything", 65'000) + repeat("Qthereisnothing", 150'000),
                                  repeat(repeat("l", 60'001) + "Q", 200'000), repeat("l", 65'536),
                                  "i" + repeat("l", 200'000), repeat("there", 200'000)}) {
    Tokens uncut;
    detail::Bpe::Scratch scratch;
    data.bpe.encode(word, scratch, uncut);
    EXPECT_EQ(tokenizer.encode(word), uncut);
  }
}

TEST(Tokenizer, ForcesACutInTheSamePlaceHoweverTheTextArrives) {
  const Tokenizer tokenizer = Tokenizer::load(test_data());
  TextEncoder encoder(tokenizer);
  for (const char* part : {"the", "\n", "'", "\u3000", "é"}) {
    for (const std::size_t bytes : {65'552, 65'556, 140'000}) {
      const std::string text = "a" + repeat(part, bytes) + "s end";
      const Tokens whole = tokenizer.encode(text);
      EXPECT_EQ(bytes_of(tokenizer, whole), text);
      EXPECT_EQ(encode_in_pieces(encoder, text, 1), whole) << part << bytes;
    }
  }
}

TEST(Tokenizer, RefusesByNameWhatItWouldGetWrong) {
  const auto refuses_patch = [](const char* patch, const std::string& part) {
    return refuses([&] { load_patched(json::parse(patch)); }, part);
  };
  EXPECT_TRUE(refuses_patch(R"({"normalizer": {"type": "NFC"}})", "normalizer"));
  EXPECT_TRUE(refuses_patch(R"({"pre_tokenizer": {"type": "Metaspace"}})", "Metaspace"));
  EXPECT_TRUE(refuses_patch(R"({"model": {"type": "Unigram"}})", "Unigram"));
  EXPECT_TRUE(refuses_patch(R"({"model": {"byte_fallback": true}})", "byte_fallback"));
  EXPECT_TRUE(refuses_patch(R"({"model": {"merges": ["a zzz"]}})", "lacks zzz"));
  EXPECT_TRUE(refuses_patch(R"({"model": {"vocab": {"zzz": 1e12}}})", "model.vocab.zzz"));
  EXPECT_TRUE(
      refuses_patch(R"({"added_tokens": [{"id": 1, "content": "x", "lstrip": true}]})", "lstrip"));
  EXPECT_TRUE(refuses_patch(R"({"added_tokens": [{"id": 2000, "content": "<x>"}]})", "id is 2000"));
}

TEST(Tokenizer, AByteWithNoTokenIsAnErrorThatChangesNothing) {
  const Tokenizer tokenizer =
      load_patched(json::parse(R"({"model": {"vocab": {"~": null}}, "added_tokens": []})"));
  TextEncoder encoder(tokenizer);
  Tokens tokens;
  encoder.push("the qu", tokens);
  EXPECT_TRUE(refuses([&] { encoder.push("een ~ a b", tokens); }, "byte 126"));
  encoder.push("ick", tokens);
  encoder.finish(tokens);
  EXPECT_EQ(tokens, tokenizer.encode("the quick"));
}

TEST(TextDecoder, NeverGivesHalfACharacter) {
  const Tokenizer tokenizer = Tokenizer::load(bundled_model());
  TextDecoder decoder(tokenizer);
  const auto push = [&](const char* text) { return decoder.push(tokenizer.encode(text).at(0)); };
  EXPECT_EQ(push("\xE6"), "");
  EXPECT_EQ(push("\xAD"), "");
  EXPECT_EQ(push("\xAA"), "歪");
  EXPECT_EQ(push("\xFF"), "\uFFFD");
  EXPECT_EQ(push("\xED"), "");
  EXPECT_EQ(push("\xA0"), "\uFFFD\uFFFD");  // It would be a surrogate.
  EXPECT_EQ(push("\xE6"), "");
  EXPECT_EQ(push("\xAD"), "");
  EXPECT_EQ(push("a"), "\uFFFDa");
  EXPECT_EQ(push("<|begin|>"), "");
  EXPECT_EQ(push("\xF0"), "");
  EXPECT_EQ(decoder.finish(), "\uFFFD");
  EXPECT_EQ(decoder.finish(), "");
}

}  // namespace
}  // namespace retain::test
