#include "text/template/messages.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "base/strings/utf8.hpp"
#include "formats/bytes.hpp"
#include "formats/json.hpp"
#include "formats/json_tree.hpp"
#include "formats/lookalike.hpp"

namespace retain::detail::jinja {
namespace {

constexpr const char* kMessagesLabel = "the list of messages";

Value from_message(std::string_view bytes) { return Value(Text(bytes, Origin::message)); }

/// Some templates spell a special token with the role, as in '<|' + role + '|>'. The usual roles
/// may do that, and any other stays text.
Value role_from(std::string_view role) {
  for (const std::string_view usual : {"system", "user", "assistant", "tool", "developer"}) {
    if (role == usual) return Value::of_string(role);
  }
  return from_message(role);
}

/// Takes the parser's events, which unlike its tree keep the order of keys.
class MessagesBuilder {
 public:
  using JsonValue = nlohmann::json;

  const Value& root() const { return root_; }

  bool null() { return add(Value::none()); }
  bool boolean(bool value) { return add(Value::of_bool(value)); }
  bool number_integer(std::int64_t value) { return add(Value::of_integer(value)); }
  bool number_unsigned(std::uint64_t value) {
    if (value > INT64_MAX) refuse_integer(std::to_string(value));
    return number_integer(static_cast<std::int64_t>(value));
  }
  bool number_float(double value, const std::string& text) {
    if (text.find_first_not_of("-0123456789") == std::string::npos) refuse_integer(text);
    return add(Value::of_real(value));
  }
  bool string(const std::string& value) {
    const bool is_role = open_.size() == 2 && open_.back().key == "role";
    return add(is_role ? role_from(value) : from_message(value));
  }
  bool binary(const JsonValue::binary_t& /*value*/) { return false; }
  bool start_object(std::size_t /*size*/) { return open(true); }
  bool start_array(std::size_t /*size*/) { return open(false); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool key(const std::string& name) {
    open_.back().key = name;
    return true;
  }

  bool parse_error(std::size_t /*place*/, const std::string& /*token*/,
                   const JsonValue::exception& error) {
    const std::string_view what = error.what();
    fail(kMessagesLabel,
         " is not valid JSON:", printable(shorten(what.substr(what.find(']') + 1), 180)));
  }

 private:
  struct Container {
    bool is_object = false;
    Items items;
    Dict members;
    std::map<std::string, std::size_t>
        places;  ///< Of the keys, which Dict would search one by one.
    std::string key;
  };

  [[noreturn]] static void refuse_integer(std::string_view digits) {
    fail(kMessagesLabel, " has the integer ", shorten(digits, 40), ", which does not fit 64 bits");
  }

  bool add(Value value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (Container& last = open_.back(); last.is_object) {
      const std::size_t place = last.places.emplace(last.key, last.places.size()).first->second;
      last.members.set_at(place, from_message(last.key), std::move(value));
    } else {
      last.items.push(std::move(value));
    }
    return true;
  }
  bool open(bool is_object) {
    open_.emplace_back().is_object = is_object;
    return true;
  }
  bool close() {
    Container last = std::move(open_.back());
    open_.pop_back();
    return add(last.is_object ? Value(std::move(last.members)) : Value(std::move(last.items)));
  }

  std::vector<Container> open_;
  Value root_;
};

/// As transformers passes it on: without the keys that are null, and with its reasoning under both
/// of the names that templates read.
Value normalized(const Dict& message) {
  const Value* reasoning = nullptr;
  for (const char* name : {"reasoning", "thinking", "reasoning_content"}) {
    const Value* found = message.find(Value::of_string(name));
    if (found != nullptr && !found->is(Kind::none)) reasoning = found;
  }
  Dict result;
  if (reasoning != nullptr) result.set(from_message("thinking"), *reasoning);
  for (std::size_t i = 0; i < message.keys().size(); ++i) {
    const Value& key = message.keys()[i];
    if (message.values()[i].is(Kind::none)) continue;
    result.set_at(key.bytes() == "thinking" ? 0 : result.keys().size(), key, message.values()[i]);
  }
  if (reasoning != nullptr) result.set(from_message("reasoning_content"), *reasoning);
  return Value(std::move(result));
}

}  // namespace

Value messages_from(std::span<const Message> messages) {
  const Value role = from_message("role");
  const Value content = from_message("content");
  Items list;
  for (const Message& message : messages) {
    Dict dict;
    dict.set(role, role_from(message.role));
    dict.set(content, from_message(message.content));
    list.push(Value(std::move(dict)));
  }
  return Value(std::move(list));
}

Value messages_from_json(std::string_view text) {
  refuse_lookalike(text, kMessagesLabel);
  require_json_within_limits(text, kMessagesLabel, Json::kMostValues);
  MessagesBuilder builder;
  nlohmann::json::sax_parse(text, &builder);
  const Value& messages = builder.root();
  require(messages.is(Kind::list), "the messages must be a JSON list such as ",
          R"([{"role": "user", "content": "Hello"}], not )", messages.description());
  require(messages.is_true(), kMessagesLabel, " is empty");
  Items list;
  for (std::size_t i = 0; i < messages.items().size(); ++i) {
    const Value& message = messages.items()[i];
    require(message.is(Kind::dict), "message ", i + 1, " is ", message.description(),
            R"(, but must be an object with "role" and "content")");
    const Value* role = message.dict().find(Value::of_string("role"));
    require(role != nullptr && role->is_string(), "message ", i + 1,
            R"( needs a "role" that is a string, such as "user")");
    list.push(normalized(message.dict()));
  }
  return Value(std::move(list));
}

}  // namespace retain::detail::jinja
