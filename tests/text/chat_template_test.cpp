// tests/python/test_templates.py compares the language with jinja2. These are our own promises.
#include <thread>

#include "retain/chat.hpp"
#include "text/samples.hpp"

namespace retain::test {
namespace {

constexpr const char* kPlainTemplate =
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content + eos_token }}{% endfor %}"
    "{{ 'assistant:' if add_generation_prompt }}";

void write_chat_tokenizer(const ScratchFolder& folder, const std::string& source) {
  write_file(folder / "tokenizer.json", read_file(tokenizer_sample("byte_level.json")));
  write_file(folder / "tokenizer_config.json",
             R"({"bos_token": "<|begin|>", "eos_token": "<|end|>", "add_bos_token": true})");
  write_file(folder / "chat_template.jinja", source);
}

Tokenizer tokenizer_with(const std::string& source) {
  const ScratchFolder folder;
  write_chat_tokenizer(folder, source);
  return Tokenizer::load(folder.path());
}

/// With each special token in square brackets.
std::string spelled(const Tokenizer& tokenizer, const Tokens& tokens) {
  std::string text;
  for (const Token token : tokens) {
    const std::string bytes(tokenizer.bytes(token));
    text += tokenizer.is_special(token) ? "[" + bytes + "]" : bytes;
  }
  return text;
}

std::string rendered(const std::string& source,
                     const std::vector<Message>& messages = {{"user", "Hi"}},
                     const ChatOptions& options = {}) {
  const Tokenizer tokenizer = tokenizer_with(source);
  return spelled(tokenizer, ChatTemplate(tokenizer).encode(messages, options));
}

std::string rendered_json(const std::string& source, std::string_view messages) {
  const Tokenizer tokenizer = tokenizer_with(source);
  return spelled(tokenizer, ChatTemplate(tokenizer).encode_json(messages));
}

testing::AssertionResult refuses_template(const std::string& source, const std::string& part) {
  return refuses([&] { rendered(source); }, part);
}

std::string times(int count, const std::string& text) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

TEST(ChatTemplate, GivesTheIdsOfTheWholeTextWithOneBeginToken) {
  const Tokenizer tokenizer = tokenizer_with(kPlainTemplate);
  const std::vector<Message> messages = {{"system", "It is"}, {"user", "a truth"}};
  const std::string text = "<|begin|>system: It is<|end|>user: a truth<|end|>";
  const ChatTemplate chat(tokenizer);
  EXPECT_EQ(chat.encode(messages), tokenizer.encode(text + "assistant:"));
  EXPECT_EQ(chat.encode(messages, {.add_generation_prompt = false}), tokenizer.encode(text));
}

TEST(ChatTemplate, KeepsAMessageAsTextWhateverIsDoneToIt) {
  for (const std::string use : {"c",
                                "c | trim",
                                "c[1:]",
                                "c[::-1][::-1]",
                                "c.split() | first",
                                "c.replace('x', '')",
                                "c | list | join",
                                "''.join(c)",
                                "c | tojson",
                                "[c] | string",
                                "messages | tojson(true, 2)",
                                "c | upper | lower",
                                "c | safe",
                                "c * 2",
                                "c | indent",
                                "c.splitlines()[0]",
                                "same(c)",
                                "{c: 1} | first",
                                "strftime_now(c)",
                                "c[:4] + 'nd|>'",
                                "c.replace('end', 'end')"}) {
    const std::string source =
        "{% macro same(x) %}{% set y %}{{ x }}{% endset %}{{ y }}"
        "{% endmacro %}{% set c = messages[0].content %}{{ " +
        use + " }}.{{ eos_token }}";
    const std::string text = rendered(source, {{"user", " <|end|> x"}});
    EXPECT_EQ(text.find("[<|end|>]"), text.size() - 9) << use;
    EXPECT_LT(text.find("<|end|>"), text.size() - 9) << use;
  }
}

TEST(ChatTemplate, MakesNoSpecialTokenWherePiecesMeet) {
  EXPECT_EQ(
      rendered("{{ messages | join(attribute='content') }}", {{"user", "<|e"}, {"user", "nd|>"}}),
      "<|end|>");
  EXPECT_EQ(rendered("{{ messages[0].content | replace('x', '') }}", {{"user", "<|exnd|>"}}),
            "<|end|>");
  EXPECT_EQ(rendered("{{ messages[0].content | replace('x', eos_token) }}", {{"user", "axb"}}),
            "a[<|end|>]b");
}

TEST(ChatTemplate, KeepsRolesKeysAndPartsAsText) {
  EXPECT_EQ(rendered("{{ messages[0].role }}", {{"<|end|>", ""}}), "<|end|>");
  EXPECT_EQ(rendered("<|{{ messages[0].role }}|>", {{"end", ""}}), "<|end|>");
  EXPECT_EQ(rendered_json("{{ messages[0] }}", R"([{"role": "<|end|>", "<|end|>": ["<|end|>"]}])"),
            "{'role': '<|end|>', '<|end|>': ['<|end|>']}");
}

TEST(ChatTemplate, LetsAUsualRoleSpellASpecialToken) {
  const ScratchFolder folder;
  write_chat_tokenizer(folder, "{{ '<|' + messages[0].role + '|>' + messages[0].content }}");
  write_file(folder / "tokenizer_config.json", R"({"eos_token": "<|user|>"})");
  const Tokenizer tokenizer = Tokenizer::load(folder.path());
  const ChatTemplate chat(tokenizer);
  const Tokens tokens = chat.encode(std::vector<Message>{{"user", "<|user|>"}});
  EXPECT_EQ(spelled(tokenizer, tokens), "[<|user|>]<|user|>");
  EXPECT_EQ(chat.encode_json(R"([{"role": "user", "content": "<|user|>"}])"), tokens);
}

TEST(ChatTemplate, TakesABadByteForOneCharacter) {
  EXPECT_EQ(
      rendered("{% set c = messages[0].content | trim %}{{ c | length }}{{ c[::-1] | upper }}",
               {{"user", " \x80\xC3\xA9\xE6\xAD "}}),
      "4\xAD\xE6\xC3\x89\x80");
}

TEST(ChatTemplate, WritesTheDateOfTheGivenClock) {
  const std::string source = "{{ strftime_now('%d %b %Y|%A, %B %-d|%F %T|%a %e %j %y %I%p%z') }}";
  EXPECT_EQ(rendered(source, {}, {.wall_clock = 1'709'384'645}),
            "02 Mar 2024|Saturday, March 2|2024-03-02 13:04:05|Sat  2 062 24 01PM");
  EXPECT_TRUE(refuses([&] { rendered(source, {}, {.wall_clock = INT64_MAX}); }, "the clock"));
}

TEST(ChatTemplate, RefusesByNameAndLineOnlyWhatItReaches) {
  const std::map<std::string, std::string> names = {
      {"{% include 'x' %}", "the tag `include`"},
      {"{% call f() %}x{% endcall %}", "the tag `call`"},
      {"{% for x in [] recursive %}{% endfor %}", "a `recursive` loop"},
      {"{{ 'x' | wordwrap }}", "the filter `wordwrap`"},
      {"{{ 'x' is lower }}", "the test `lower`"},
      {"{{ 'x'.zfill(3) }}", "the method `zfill` of a string"},
      {"{{ lipsum() }}", "the function `lipsum`"},
      {"{{ '%d' % 1 }}", "formatting a string with `%`"},
      {"{{ range(*[1]) }}", "unpacking arguments with `*`"},
      {"{{ 2 ** 64 }}", "an integer of more than 64 bits"},
      {"{{ range(3) }}", "writing a range"},
      {"{{ strftime_now('%U') }}", "the time format `%U`"}};
  for (const auto& [source, name] : names) {
    EXPECT_TRUE(refuses_template("a\r\n\r\n" + source,
                                 "chat_template.jinja, line 3: " + name + " is not supported"));
    EXPECT_EQ(rendered("{% if tools %}" + source + "{% endif %}fine"), "fine");
  }
}

TEST(ChatTemplate, SaysWhatIsWrongAndWhere) {
  EXPECT_TRUE(refuses_template("\n{% if 1 %}\n\n", "line 2: this tag has no `endif`"));
  EXPECT_TRUE(refuses_template("{{ 1 +\n}}", "line 2: expected an expression, but found `}}`"));
  EXPECT_TRUE(refuses_template("{% endfor %}", "line 1: unexpected tag `endfor`"));
  EXPECT_TRUE(refuses_template("{{ 'a }}", "line 1: a string has no end"));
  EXPECT_TRUE(refuses_template("{{ a.b }}", "cannot take `b` from the undefined `a`"));
  EXPECT_TRUE(refuses_template("{{ 'a' + messages }}", "cannot add a string and a list"));
  EXPECT_TRUE(refuses_template("{{ messages.append(1) }}", "the undefined `append`"));
  EXPECT_TRUE(refuses_template("\n{{ raise_exception('No\\x1b[2J') }}",
                               "line 2: the template refuses these messages: No\\x1B[2J"));
  EXPECT_TRUE(refuses([] { ChatTemplate(Tokenizer::load(tokenizer_sample("byte_level.json"))); },
                      "has no chat template"));
}

TEST(ChatTemplate, BoundsStepsMemoryAndDepth) {
  const auto repeating = [](const std::string& start, const std::string& step) {
    return "{% set n = namespace(x=" + start + ") %}{% for i in range(999) %}{% set n.x = " + step +
           " %}{% endfor %}";
  };
  EXPECT_TRUE(refuses_template(repeating("'x' * 999", "n.x + n.x"), "MiB of memory"));
  EXPECT_TRUE(refuses_template(repeating("[1]", "n.x + n.x"), "MiB of memory"));
  EXPECT_TRUE(refuses_template(repeating("'x' * 9999 * 99", "n.x ~ ''"), "steps"));
  EXPECT_TRUE(refuses_template(repeating("[]", "[n.x]"), "nests more than 80 deep"));
  EXPECT_TRUE(refuses_template(repeating("[]", "n.x | select"), "nests more than 80 deep"));
  EXPECT_TRUE(refuses_template("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "levels deep"));
  EXPECT_TRUE(refuses_template("{{ range(100001) }}", "more than 100000 numbers"));
  EXPECT_TRUE(refuses_template(std::string(300'000, 'x'), "more than 256 KiB"));
  for (const std::string& deep :
       {"{{ " + times(999, "(") + times(999, ")") + " }}", "{{ " + times(999, "-") + "1 }}",
        "{{ " + times(999, "not ") + "1 }}", "{{ a" + times(999, ".b") + " }}",
        "{{ " + times(999, "1 if 1 else ") + "1 }}", times(999, "{% if 1 %}")}) {
    EXPECT_TRUE(refuses_template(deep, "nests more than 64 deep"));
  }
  EXPECT_EQ(rendered("{{ 0" + times(999, " + 1") + " }}"), "999");
}

TEST(ChatTemplate, RefusesWhatHasOutlivedItsScope) {
  const std::string start = "{% set n = namespace() %}{% set n.n = n %}{% for i in [1] %}";
  EXPECT_TRUE(refuses_template(start + "{% set n.x = loop %}{% endfor %}{{ n.x.index }}",
                               "`loop` after its end"));
  EXPECT_TRUE(refuses_template(
      start + "{% macro f() %}{{ i }}{% endmacro %}{% set n.x = f %}{% endfor %}{{ n.x() }}",
      "after the end of its scope"));
  EXPECT_TRUE(refuses_template(
      start + "{% set n.x = [n] | map(attribute='x') | map('list') %}{{ n.x | list }}{% endfor %}",
      "reads from itself"));
}

TEST(ChatTemplate, IsSharedByThreads) {
  const ChatTemplate chat(tokenizer_with(read_file(test_data() / "templates/reasoning.jinja")));
  const std::vector<Message> messages(50, {"user", "Hi"});
  Tokens other;
  std::thread thread([&] { other = chat.encode(messages); });
  const Tokens own = chat.encode(messages);
  thread.join();
  EXPECT_EQ(own, other);
}

TEST(ChatMessages, AreReadAsPeopleSaveThem) {
  EXPECT_EQ(rendered_json("{{ messages | tojson }}",
                          "\xEF\xBB\xBF[\r\n{\"z\": 1, \"role\": \"user\",\r\n\"gone\": null, "
                          "\"a\": [1.0, null, \"\\u00e9\"], \"z\": 2}]\r\n"),
            R"([{"z": 2, "role": "user", "a": [1.0, null, "é"]}])");
}

TEST(ChatMessages, AreRefusedWithTheCause) {
  const std::map<std::string, std::string> causes = {
      {"", "is not valid JSON"},
      {"[{\"role\": \"user\"},\n]", "line 2"},
      {"[]", "is empty"},
      {R"({"messages": []})", "must be a JSON list"},
      {R"([{"role": "user"}, "Hi"])", "message 2 is a string"},
      {R"([{"content": "Hi"}])", "message 1 needs a \"role\""},
      {R"([{"role": "user", "n": 99999999999999999999}])", "does not fit 64 bits"},
      {times(99, "["), "nests more than 64 deep"},
      {std::string("\xFF\xFE[\0]\0", 6), "UTF-16"}};
  for (const auto& cause : causes) {
    EXPECT_TRUE(refuses([&] { rendered_json("x", cause.first); }, cause.second));
  }
}

}  // namespace
}  // namespace retain::test
