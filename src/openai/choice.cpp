#include "openai/choice.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/strings/utf8.hpp"
#include "formats/json_text.hpp"

namespace retain::detail::openai {
namespace {

/// Tokens wait for their text, which may never come, since special tokens have none.
constexpr std::size_t kMostHeldTokens = 1024;

/// JSON has no −∞, and this is what OpenAI writes.
std::string logprob_text(double logprob) {
  return json_text(std::isfinite(logprob) ? logprob : -9999.0);
}

/// Part of a character is spelled out as OpenAI does it, so that such tokens stay distinct.
std::string token_text(std::string_view bytes) {
  if (valid_prefix(bytes) == bytes.size()) return json_text(bytes);
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string spelled = "bytes:";
  for (const unsigned char byte : bytes) {
    spelled += concat("\\x", kDigits[byte >> 4], kDigits[byte & 15]);
  }
  return json_text(spelled);
}

Index count_characters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, is_continuation);
}

std::string_view shown_bytes(const Tokenizer& tokenizer, Token token) {
  return tokenizer.is_special(token) ? std::string_view() : tokenizer.bytes(token);
}

}  // namespace

ChoiceWriter::ChoiceWriter(Tokenizer tokenizer, const AnswerFormat& format, Index index)
    : tokenizer_(std::move(tokenizer)), format_(format), index_(index) {}

void ChoiceWriter::add(const Event& event) {
  text_ += event.text;
  ending_ = event.ending;
  if (!format_.has_logprobs) return;
  if (event.is_prompt) {
    if (event.token) write_logprob(event);
    characters_ += count_characters(event.text);
  } else {
    if (event.token) held_.push_back(event);
    release_logprobs(event);
  }
}

void ChoiceWriter::release_logprobs(const Event& latest) {
  unclaimed_bytes_ += std::ssize(latest.text);
  if (!latest.text.empty() && !std::exchange(has_text_, true) && !held_.empty()) {
    // Some tokenizers drop the space that starts a text.
    if (tokenizer_.bytes(*held_.front().token).starts_with(' ') && latest.text[0] != ' ') {
      ++unclaimed_bytes_;
      --characters_;
    }
  }
  // Those who score with `echo` cut off the one token that they asked for, an end token too.
  const bool shows_end = format_.endpoint == Endpoint::completions && !format_.has_stops;
  const bool shows_all = ending_ == Ending::length || (ending_ == Ending::stop && shows_end);
  const std::size_t most_held = shows_all ? 0 : kMostHeldTokens;
  for (; held_.size() > (unclaimed_bytes_ > 0 ? 0 : most_held); held_.pop_front()) {
    const std::string_view bytes = shown_bytes(tokenizer_, *held_.front().token);
    write_logprob(held_.front());
    unclaimed_bytes_ -= std::ssize(bytes);
    characters_ += count_characters(bytes);
  }
  // U+FFFD is longer than the byte that it stands for.
  if (held_.empty()) unclaimed_bytes_ = std::min<Index>(unclaimed_bytes_, 0);
}

std::string ChoiceWriter::chat_logprob(Token token, double logprob) const {
  std::string bytes;
  for (const unsigned char byte : tokenizer_.bytes(token)) append_element(bytes, concat(int{byte}));
  return concat(R"("token":)", token_text(tokenizer_.bytes(token)), R"(,"logprob":)",
                logprob_text(logprob), R"(,"bytes":[)", bytes, "]");
}

void ChoiceWriter::write_logprob(const Event& event) {
  if (format_.endpoint == Endpoint::chat) {
    std::string likeliest;
    for (const LikelyToken& other : event.likeliest) {
      append_element(likeliest, concat("{", chat_logprob(other.token, other.logprob), "}"));
    }
    append_element(tokens_, concat("{", chat_logprob(*event.token, *event.logprob),
                                   R"(,"top_logprobs":[)", likeliest, "]}"));
    return;
  }
  const std::string token = token_text(tokenizer_.bytes(*event.token));
  std::string likeliest;
  std::vector<std::string> keys;
  const auto add_once = [&](const std::string& key, double logprob) {
    if (std::ranges::find(keys, key) != keys.end()) return;
    append_element(likeliest, concat(keys.emplace_back(key), ":", logprob_text(logprob)));
  };
  for (const LikelyToken& other : event.likeliest) {
    add_once(token_text(tokenizer_.bytes(other.token)), other.logprob);
  }
  if (event.logprob) add_once(token, *event.logprob);
  append_element(tokens_, token);
  append_element(logprobs_, event.logprob ? logprob_text(*event.logprob) : "null");
  append_element(likeliest_, event.logprob ? concat("{", likeliest, "}") : "null");
  append_element(offsets_, concat(std::max<Index>(characters_, 0)));
}

std::string ChoiceWriter::take_logprobs() {
  if (!format_.has_logprobs) return "null";
  if (format_.endpoint == Endpoint::chat) {
    return concat(R"({"content":[)", std::exchange(tokens_, {}), R"(],"refusal":null})");
  }
  return concat(R"({"tokens":[)", std::exchange(tokens_, {}), R"(],"token_logprobs":[)",
                std::exchange(logprobs_, {}), R"(],"top_logprobs":[)",
                std::exchange(likeliest_, {}), R"(],"text_offset":[)", std::exchange(offsets_, {}),
                "]}");
}

bool ChoiceWriter::has_news() const {
  return !text_.empty() || !tokens_.empty() || ending_ != Ending::none;
}

std::string ChoiceWriter::take() {
  const std::string text = json_text(std::exchange(text_, {}));
  const char* role = std::exchange(is_first_, false) ? R"("role":"assistant",)" : "";
  std::string content = concat(R"("text":)", text);
  if (format_.endpoint == Endpoint::chat) {
    content = format_.is_stream
                  ? concat(R"("delta":{)", role, R"("content":)", text, "}")
                  : concat(R"("message":{)", role, R"("content":)", text, R"(,"refusal":null})");
  }
  const Ending ending = std::exchange(ending_, Ending::none);
  return concat(R"({"index":)", index_, ",", content, R"(,"logprobs":)", take_logprobs(),
                R"(,"finish_reason":)",
                ending == Ending::none ? "null" : json_text(name_of(ending)), "}");
}

}  // namespace retain::detail::openai
