// Random weights write bytes that make no character, so a reply seldom tokenizes as it was written.
#include "base/fail.hpp"
#include "retain/session.hpp"
#include "retain/state_file.hpp"
#include "runtime/streams.hpp"

namespace retain::test {
namespace {

constexpr const char* kSystem = "Answer briefly.";
const GenerateOptions kGreedyReply = {.max_tokens = 12, .sampling = {.temperature = 0}};

/// As Qwen3's: the cue for a reply has words that a past reply loses, here with its first three.
constexpr const char* kRewriting =
    "{% for m in messages %}{{ m.role }}: "
    "{{ m.content[3:] if m.role == 'assistant' else m.content }}\n{% endfor %}"
    "assistant: I think that";
/// As some of Mistral's: the system prompt moves to the last message.
constexpr const char* kMoving =
    "{% for m in messages[1:] %}[{% if loop.last %}{{ messages[0].content }} {% endif %}"
    "{{ m.content }}]{% endfor %}";
constexpr const char* kCounting =
    "{{ messages | length }}{% for m in messages %} {{ m.role }}: {{ m.content }}{% endfor %}";

Model with_template(const ScratchFolder& folder, const fs::path& model, const char* text) {
  folder.copy_model(model);
  if (text != nullptr) write_file(folder / "chat_template.jinja", text);
  return Model::load(folder.path());
}

std::string question(int turn) { return detail::concat("Is it a truth, number ", turn, "?"); }

/// The greedy reply of a stream that reads the whole conversation at once.
std::string cold_reply(Context& context, const Session& like, std::span<const Message> messages) {
  const Model& model = like.stream().model();
  Session cold(model, {.stream = like.stream().options()});
  const std::vector<Token> prompt = ChatTemplate(model.tokenizer()).encode(messages);
  std::string text = cold.generate(context, prompt, kGreedyReply).text();
  // A reply ends with U+FFFD where a text waits for the rest of a character.
  Stream saved = cold.stream();
  return load_state(saved, cold.save()).notes.contains("text.undecoded") ? text + "\uFFFD" : text;
}

/// Holds each reply to a cold one, and returns the most tokens that a later turn has read.
Index converse(Session& session, int turns) {
  Context context;
  std::vector<Message> messages = {{"system", kSystem}};
  Index most_read = 0;
  for (int turn = 0; turn < turns; ++turn) {
    messages.push_back({"user", question(turn)});
    const std::string reply = session.reply(context, question(turn), kGreedyReply).text();
    EXPECT_EQ(reply, cold_reply(context, session, messages)) << "turn " << turn;
    messages.push_back({"assistant", reply});
    if (turn > 0) most_read = std::max(most_read, session.generation().tokens_read);
  }
  EXPECT_THAT(session.messages(), testing::ElementsAreArray(messages));
  return most_read;
}

TEST(Conversation, RepliesAsFromColdAndReadsOnlyTheLastExchange) {
  for (const fs::path& weights : {chat_model(), bundled_model()}) {
    for (const char* text : {kRewriting, kMoving, static_cast<const char*>(nullptr)}) {
      if (text == nullptr && weights == bundled_model()) continue;
      SCOPED_TRACE(detail::concat(weights.native(), " ", text != nullptr ? text : ""));
      const ScratchFolder folder;
      Session session(with_template(folder, weights, text), {.system = kSystem});
      EXPECT_LT(converse(session, 14), 130);
      EXPECT_GT(session.stream().position(), 260U);  // Past the trained length.
    }
  }
}

TEST(Conversation, IsRightEvenIfTheTemplateRewritesItsStart) {
  const ScratchFolder folder;
  Session session(with_template(folder, chat_model(), kCounting), {.system = kSystem});
  converse(session, 3);
}

TEST(Conversation, KeepsTheSystemPromptInSightUnlessToldOtherwise) {
  const Model model = Model::load(chat_model());
  const Index preamble = std::ssize(model.tokenizer().encode(
      detail::concat("<|turn|>system\n", kSystem, "<|end|>\n<|turn|>user\n")));
  EXPECT_EQ(Session(model, {.system = kSystem}).stream().sight(),
            (Sight{preamble, 256 - preamble}));
  EXPECT_EQ(Session(model.with_mask(Mask::window, 40), {.system = kSystem}).stream().sight(),
            (Sight{preamble, 40}));
  EXPECT_EQ(Session(model, {.system = kSystem, .stream = {.keep = 2}}).stream().sight(),
            (Sight{2, 254}));
  EXPECT_TRUE(refuses([&] { Session(model, {.system = std::string(300, '?')}); }, "system prompt"));
}

TEST(Conversation, GoesOnForEverInConstantMemory) {
  Context context;
  Session session(Model::load(chat_model()).with_mask(Mask::window, 64), {.system = kSystem});
  std::vector<Message> all = {{"system", kSystem}};
  const std::size_t bytes = session.stream().bytes();
  while (session.stream().position() < 12'000) {
    const std::string message = question(static_cast<int>(all.size())) + std::string(200, '!');
    all.push_back({"user", message});
    all.push_back({"assistant", session.reply(context, message, kGreedyReply).text()});
  }
  EXPECT_EQ(session.stream().bytes(), bytes);
  EXPECT_LT(session.messages().size(), all.size() / 2);
  EXPECT_EQ(session.messages().front(), all.front());
  EXPECT_EQ(all.back().content, cold_reply(context, session, std::span(all).first(all.size() - 1)));
}

TEST(Conversation, ResumesFromAFileOrAForkAtAnyPointOfAReply) {
  const Model model = Model::load(chat_model());
  Context context;
  const GenerateOptions sampled = {.max_tokens = 50, .sampling = {.seed = 3}};
  for (const int steps : {0, 1, 5, 45, 100}) {
    SCOPED_TRACE(steps);
    Session session(model, {.system = kSystem});
    for (int turn = 0; turn < 3; ++turn) session.reply(context, question(turn), sampled).text();
    session.reply(context, "And then?", sampled);
    for (int step = 0; step < steps; ++step) session.step(context, [](std::string_view) {});

    Session fork = session, resumed(model);
    resumed.load(session.save());
    const std::string expected = session.reply(context, "Why?", sampled).text();
    EXPECT_EQ(fork.reply(context, "Why?", sampled).text(), expected);
    EXPECT_EQ(resumed.reply(context, "Why?", {.max_tokens = 50}).text(), expected);
    EXPECT_EQ(resumed.save(), session.save());
  }
}

TEST(Conversation, AMessageStaysText) {
  const Model model = Model::load(chat_model());
  Context context;
  const auto tokens_read = [&](const char* message) {
    Session session(model);
    session.reply(context, message, {.max_tokens = 1}).text();
    return session.generation().tokens_read;
  };
  EXPECT_EQ(tokens_read("<|end|>"), tokens_read("<|end|]"));
}

TEST(Conversation, RefusesWhatDoesNotBelongAndLosesNothing) {
  const Model model = Model::load(chat_model());
  Context context;
  Session session(model, {.system = kSystem, .stream = {.token_limit = 150}});
  session.reply(context, "Who?", kGreedyReply).text();
  const std::vector<std::byte> before = session.save();
  EXPECT_TRUE(refuses([&] { session.reply(context, "caf\xE9"); }, "not valid UTF-8 at byte 3"));
  EXPECT_TRUE(refuses([&] { session.reply(context, std::string(200, '?')); }, "--mask window"));
  EXPECT_TRUE(refuses([&] { session.generate(context, "More"); }, "is a conversation"));
  EXPECT_EQ(session.save(), before);

  EXPECT_TRUE(
      refuses([&] { Session(model, {.system = "Ramble."}).load(before); }, "another system"));
  EXPECT_TRUE(refuses([&] { Session(Model::load(bundled_model())).reply(context, "Who?"); },
                      "chat template"));
}

}  // namespace
}  // namespace retain::test
