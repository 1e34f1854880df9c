#include "generate/chat_prompts.hpp"

#include <algorithm>
#include <ctime>

#include "base/fail.hpp"

namespace retain::detail {

Index common_length(std::span<const Token> a, std::span<const Token> b) {
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

std::int64_t wall_clock_now() {
  const std::time_t now = std::time(nullptr);
  std::tm local = {};
  localtime_r(&now, &local);
  return now + local.tm_gmtoff;
}

std::vector<Token> prompt_with(const ChatTemplate& chat, std::vector<Message> messages,
                               std::string_view next, std::int64_t wall_clock) {
  messages.push_back({"user", std::string(next)});
  return chat.encode(messages, {.wall_clock = wall_clock});
}

Index preamble_length(const ChatTemplate& chat, const std::vector<Message>& messages,
                      std::int64_t wall_clock) {
  return common_length(prompt_with(chat, messages, kStandIn, wall_clock),
                       prompt_with(chat, messages, kOtherStandIn, wall_clock));
}

Index tokens_to_keep(const Model& model, Sight usual, Index preamble) {
  const std::optional<Index> trained = model.info().trained_length;
  require(!trained || preamble < *trained, "the system prompt takes ", preamble,
          " tokens, but the model was trained on only ", trained.value_or(0));
  return std::max(preamble, usual.keep);
}

}  // namespace retain::detail
