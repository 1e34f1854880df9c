// Finds places in a chat template's text by rendering it with stand-ins for later messages.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "retain/chat.hpp"
#include "retain/stream.hpp"

namespace retain::detail {

constexpr const char* kStandIn = "a";
constexpr const char* kOtherStandIn = "b";
/// The start of a message may merge with so many of the tokens before it.
constexpr Index kMergingTokens = 8;

Index common_length(std::span<const Token> a, std::span<const Token> b);

/// As ChatOptions::wall_clock.
std::int64_t wall_clock_now();

/// The prompt for `messages` and then a user's `next`.
std::vector<Token> prompt_with(const ChatTemplate& chat, std::vector<Message> messages,
                               std::string_view next, std::int64_t wall_clock);

/// How many tokens come before the text of a user's message that follows `messages`.
Index preamble_length(const ChatTemplate& chat, const std::vector<Message>& messages,
                      std::int64_t wall_clock);

/// The StreamOptions::keep that holds a system prompt in sight. Throws Error if that is too long.
Index tokens_to_keep(const Model& model, Sight usual, Index preamble);

}  // namespace retain::detail
