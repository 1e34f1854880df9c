#include <ctime>

#include "base/fail.hpp"
#include "retain/chat.hpp"
#include "text/plain_ranges.hpp"
#include "text/template/messages.hpp"
#include "text/template/template.hpp"

namespace retain {
namespace detail {

struct ChatTemplateData {
  std::shared_ptr<const TokenizerData> tokenizer;
  jinja::Template program;
};

namespace {

std::int64_t local_clock() {
  const std::time_t now = std::time(nullptr);
  std::tm local = {};
  localtime_r(&now, &local);
  return std::int64_t{now} + local.tm_gmtoff;
}

/// The template writes the begin token itself, if the model has one.
std::vector<Token> encode_messages(const ChatTemplateData& data, const jinja::Value& messages,
                                   const ChatOptions& options) {
  const auto [text, from_messages] = data.program.render(
      messages, options.add_generation_prompt, options.wall_clock.value_or(local_clock()));
  return encode_with_plain_ranges(*data.tokenizer, text, from_messages);
}

}  // namespace
}  // namespace detail

ChatTemplate::ChatTemplate(const Tokenizer& tokenizer) {
  const detail::TokenizerData& data = *tokenizer.data_;
  detail::require(data.chat_template_fault.empty(), data.chat_template_fault);
  detail::require(data.chat_template.has_value(),
                  "the tokenizer has no chat template, in chat_template.jinja or in "
                  "tokenizer_config.json; a model that was tuned for conversation comes with one");
  data_ = std::make_shared<detail::ChatTemplateData>(detail::ChatTemplateData{
      tokenizer.data_, {*data.chat_template, data.chat_template_label, data.named_tokens}});
}

std::vector<Token> ChatTemplate::encode(std::span<const Message> messages,
                                        const ChatOptions& options) const {
  return detail::encode_messages(*data_, detail::jinja::messages_from(messages), options);
}

std::vector<Token> ChatTemplate::encode_json(std::string_view messages,
                                             const ChatOptions& options) const {
  return detail::encode_messages(*data_, detail::jinja::messages_from_json(messages), options);
}

}  // namespace retain
