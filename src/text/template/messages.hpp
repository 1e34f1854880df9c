// A conversation as the value `messages`, with its strings marked as coming from there.
#pragma once

#include <span>

#include "retain/chat.hpp"
#include "text/template/value.hpp"

namespace retain::detail::jinja {

Value messages_from(std::span<const Message> messages);
/// Throws Error unless it is a list of objects that each have a role.
Value messages_from_json(std::string_view text);

}  // namespace retain::detail::jinja
