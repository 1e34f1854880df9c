#include <random>

#include "base/strings/utf8.hpp"
#include "text/samples.hpp"

namespace retain::test {
namespace {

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

TEST(TextDecoder, DropsOnlyTheSpaceBeforeAText) {
  const Tokenizer tokenizer = Tokenizer::load(tokenizer_sample("llama.json"));
  const Tokens tokens = tokenizer.encode("<s> the");
  EXPECT_EQ(decode(tokenizer, tokens), " the");
  EXPECT_EQ(decode(tokenizer, tokens, {.is_at_start = false}), "  the");

  TextDecoder decoder(tokenizer, {.is_at_start = false});
  decoder.finish();
  EXPECT_TRUE(decoder.state().is_at_start);
}

TEST(TextDecoder, GoesOnFromAnyPlaceAndIsValidAtEveryFlush) {
  const Tokenizer tokenizer = Tokenizer::load(tokenizer_sample("llama.json"));
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    Tokens tokens(20);
    for (Token& token : tokens)
      token = static_cast<Token>(random() % (tokenizer.vocabulary() + 4)) - 2;
    DecoderState state;
    std::string text;
    for (const Token token : tokens) {
      TextDecoder decoder(tokenizer, state);
      const std::string_view part = decoder.push(token);
      ASSERT_EQ(detail::valid_prefix(part), part.size());
      text += part;
      state = decoder.state();
    }
    ASSERT_EQ(text + decode(tokenizer, {}, state), decode(tokenizer, tokens));
  }
  EXPECT_EQ(decode(tokenizer, {}, {.held = "a\xFF\xE6"}), "a\uFFFD\uFFFD");
}

}  // namespace
}  // namespace retain::test
