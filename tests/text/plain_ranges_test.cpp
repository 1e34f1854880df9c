#include "text/plain_ranges.hpp"

#include <algorithm>
#include <random>

#include "text/samples.hpp"

namespace retain::test {
namespace {

/// With and without the special tokens that the texts hold. The other ids are the same in both.
struct TwoTokenizers {
  detail::TokenizerData data;
  Tokenizer with;
  Tokenizer without;
};

TwoTokenizers two_tokenizers(const char* sample, const char* patch, const json& options) {
  json file = json::parse(read_file(tokenizer_sample(sample)));
  file.merge_patch(json::parse(patch));
  const std::string without = file.dump();
  json added = {{"id", file["added_tokens"].back()["id"].get<int>() + 1},
                {"content", "<turn>"},
                {"special", true}};
  added.update(options);
  file["added_tokens"].push_back(added);
  const detail::TokenizerFiles files = {{"tokenizer.json", file.dump()}};
  return {detail::parse_tokenizer(files, "test"), load_files(files),
          load_files({{"tokenizer.json", without}})};
}

template <class Check>
void for_each_setting(const Check& check) {
  constexpr const char* kMetaspace = R"({"normalizer": null, "pre_tokenizer": {
      "type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false}})";
  for (const auto& [sample, patch] :
       {std::pair("byte_level.json", R"({"normalizer": {"type": "NFC"}})"),
        std::pair("llama.json", "{}"), std::pair("llama.json", kMetaspace)}) {
    for (const bool strips : {false, true}) {
      for (const bool is_normalized : {false, true}) {
        const json options = {
            {"lstrip", strips}, {"rstrip", strips}, {"normalized", is_normalized}};
        SCOPED_TRACE(sample + (patch + options.dump()));
        check(two_tokenizers(sample, patch, options));
      }
    }
  }
}

/// It may hold added tokens that are not special.
std::string harmless_text(std::mt19937& random) {
  constexpr std::array kParts = {"the",    " ",      "  ",   "\n",  "e\u0301", "\u0323", "日本語",
                                 "<mask>", "<both>", "word", "<tu", "▁",       "\xFF"};
  std::string text;
  for (auto count = random() % 4; count > 0; --count) text += kParts[random() % kParts.size()];
  return text;
}

TEST(PlainRanges, ChangeNothingWhereTheyHoldNoSpecialToken) {
  for_each_setting([](const TwoTokenizers& two) {
    std::mt19937 random(1);
    for (int round = 0; round < 200; ++round) {
      std::string text;
      std::vector<detail::ByteRange> plain;
      for (int message = 0; message < 3; ++message) {
        text += random() % 2 == 0 ? " <turn>" : "";
        const std::size_t begin = text.size();
        text += harmless_text(random);
        plain.push_back({begin, text.size()});
        text += random() % 2 == 0 ? "<turn>" : "";
      }
      ASSERT_EQ(encode_with_plain_ranges(two.data, text, plain), two.with.encode(text)) << text;
    }
  });
}

TEST(PlainRanges, KeepASpecialTokenTextIfTheyReachAnyOfIt) {
  for_each_setting([](const TwoTokenizers& two) {
    std::mt19937 random(2);
    for (int round = 0; round < 200; ++round) {
      std::string text = harmless_text(random);
      const std::size_t inside = text.size() + random() % 6;
      text += "<turn>";
      text += harmless_text(random);
      const std::array<detail::ByteRange, 1> plain = {
          {{random() % (inside + 1), inside + 1 + random() % (text.size() - inside)}}};
      ASSERT_EQ(encode_with_plain_ranges(two.data, text, plain), two.without.encode(text)) << text;
    }
  });
}

TEST(PlainRanges, LeaveTheSpecialTokensBesideThem) {
  for_each_setting([](const TwoTokenizers& two) {
    const std::string text = "<turn> e\u0301 <turn> <turn>";
    const std::array<detail::ByteRange, 2> plain = {{{3, 3}, {6, text.size() - 7}}};
    const Tokens tokens = encode_with_plain_ranges(two.data, text, plain);
    const auto turn = static_cast<Token>(two.without.vocabulary());
    EXPECT_EQ(std::ranges::count(tokens, turn), 2);
    EXPECT_EQ(tokens.front(), turn);
    EXPECT_EQ(tokens.back(), turn);
  });
}

}  // namespace
}  // namespace retain::test
