#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "retain/tokenizer.hpp"

namespace retain {

namespace detail {
struct ChatTemplateData;
}

struct Message {
  std::string role;  ///< "system", "user" or "assistant"
  std::string content;

  bool operator==(const Message&) const = default;
};

struct ChatOptions {
  /// Whether the text ends with the cue for the assistant's reply.
  bool add_generation_prompt = true;
  /// For templates that write the date: what the clock on the wall shows, in seconds since 1970
  /// with no time zone. By default, the local time now.
  std::optional<std::int64_t> wall_clock = {};
};

/// A model's own Jinja template, which writes a conversation as the model was trained to read it.
/// It is immutable and cheap to copy, and threads may share it.
class RETAIN_API ChatTemplate {
 public:
  /// Throws Error if the tokenizer came with none, or with one that cannot be parsed.
  explicit ChatTemplate(const Tokenizer& tokenizer);

  /// The ids of transformers' `apply_chat_template`, except that a special token written out in a
  /// message stays text. Throws Error if the template refuses the messages, or reaches what is
  /// not supported.
  std::vector<Token> encode(std::span<const Message> messages,
                            const ChatOptions& options = {}) const;
  /// The same for a JSON list of messages, which may have any keys that the template reads.
  std::vector<Token> encode_json(std::string_view messages, const ChatOptions& options = {}) const;

 private:
  std::shared_ptr<const detail::ChatTemplateData> data_;
};

}  // namespace retain
