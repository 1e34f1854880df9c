#include "generate/conversation.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/fail.hpp"
#include "base/strings/utf8.hpp"
#include "generate/chat_prompts.hpp"
#include "model/model_data.hpp"
#include "runtime/stream_data.hpp"

namespace retain::detail {
namespace {

constexpr const char* kMessagesNote = "chat.messages";
constexpr const char* kTokensNote = "chat.tokens";
constexpr const char* kClockNote = "chat.clock";
/// Ends each role and each content in the note. UTF-8 never has it.
constexpr char kFieldEnd = '\xFF';

constexpr Index kMostReplyUndo = 1024;
/// The messages of at least so many tokens are held, however few of them are in sight.
constexpr Index kLeastHeldTokens = 4096;

void require_text(std::string_view text, const char* name) {
  const std::size_t valid = valid_prefix(text);
  require(valid == text.size(), name, " is not valid UTF-8 at byte ", valid);
}

/// So that adding as many more allocates nothing.
template <class Container>
void make_room_in(Container& container, std::size_t more) {
  const std::size_t needed = container.size() + more;
  if (needed > container.capacity()) container.reserve(2 * needed);
}

}  // namespace

Conversation::Conversation(const Model& model, const std::optional<std::string>& system)
    : template_(model.tokenizer()) {
  if (system) {
    require_text(*system, "the system prompt");
    messages_.push_back({"system", *system});
  }
  // The clock stays out of the files of templates that do not read it.
  const std::vector<Token> timeless = prompt_for(messages_, kStandIn);
  wall_clock_ = wall_clock_now();
  if (prompt_for(messages_, kStandIn) == timeless) wall_clock_ = 0;
}

Conversation::Conversation(const Stream& stream, Notes& notes)
    : template_(stream.model().tokenizer()) {
  const std::string messages = take_note(notes, kMessagesNote);
  std::string_view rest = messages;
  const auto take_field = [&] {
    const std::size_t end = rest.find(kFieldEnd);
    require(end != std::string_view::npos, "its note ", kMessagesNote, " is cut short");
    const std::string_view field = std::exchange(rest, rest.substr(end + 1)).substr(0, end);
    require_text(field, kMessagesNote);
    return std::string(field);
  };
  while (!rest.empty()) {
    std::string role = take_field();
    messages_.push_back({std::move(role), take_field()});
  }

  const std::string tokens = take_note(notes, kTokensNote);
  tokens_.resize(tokens.size() / sizeof(Token));
  read_ = std::ssize(tokens_);
  require(std::cmp_less_equal(read_, stream.position()), "its note ", kTokensNote,
          " has more tokens than the stream has taken");
  tokens.copy(reinterpret_cast<char*>(tokens_.data()), read_ * sizeof(Token));
  const std::string clock = take_note(notes, kClockNote);
  std::from_chars(clock.data(), clock.data() + clock.size(), wall_clock_);
}

bool Conversation::is_in(const Notes& notes) { return notes.contains(kMessagesNote); }

void Conversation::write_notes(Notes& notes) const {
  std::string& messages = notes[kMessagesNote];
  for (const Message& message : messages_) {
    messages += concat(message.role, kFieldEnd, message.content, kFieldEnd);
  }
  notes[kTokensNote].assign(reinterpret_cast<const char*>(tokens_.data()),
                            static_cast<std::size_t>(read_) * sizeof(Token));
  if (wall_clock_ != 0) notes[kClockNote] = concat(wall_clock_);
}

Stream Conversation::make_stream(const Model& model, StreamOptions options) const {
  options = with_undo(model, options);
  if (const auto sight = Stream(model, options).sight(); sight && !options.keep) {
    options.keep =
        tokens_to_keep(model, *sight, preamble_length(template_, messages_, wall_clock_));
  }
  return Stream(model, options);
}

StreamOptions Conversation::with_undo(const Model& model, StreamOptions options) {
  // For attention, undo costs a little more window and spares a copy of it all. For retention, the
  // copy is the cheaper.
  const std::optional<Sight> sight = Stream(model, options).sight();
  options.undo = std::min(kMostReplyUndo, sight ? sight->window / 8 : kMostReplyUndo);
  if (data_of(model).has_retention()) options.undo = 0;
  for (Index layer = 0; layer < model.info().layers; ++layer) {
    const std::optional<AttentionOptions> attention = model.attention_options(layer);
    if (attention && attention->block > 0) {
      options.undo = std::min(options.undo, attention->block / 8);
    }
  }
  return options;
}

void Conversation::ask(Stream& stream, std::string_view message) {
  require_text(message, "the message");
  std::vector<Token> prompt = prompt_for(messages_, message);
  std::vector<Message> messages = messages_;
  messages.insert(messages.end(), {{"user", std::string(message)}, {"assistant", kStandIn}});
  const Index lasting = common_length(prompt, prompt_for(messages, kStandIn));
  messages.pop_back();
  require(!prompt.empty(), "the chat template writes nothing for these messages");

  // Only a template that this very message makes rewrite earlier turns has them all read again.
  const bool goes_on = common_length(tokens_, prompt) == read_;
  const std::uint64_t before = goes_on ? stream.position() - read_ : 0;
  if (stream.token_limit()) StreamData::of(stream).make_room(before + prompt.size() + 1, true);
  if (!goes_on) {
    stream.reset();
    read_ = 0;
  }
  messages_ = std::move(messages);
  tokens_ = std::move(prompt);
  settled_ = std::max(read_, lasting - kMergingTokens);
  reply_.emplace();
}

Index Conversation::read_some(Context& context, Stream& stream, Index most) {
  Index taken = std::min(std::ssize(tokens_) - read_, most);
  // A piece ends where undo stops reaching the settled place, so that the fork can be made there.
  const Index reach = settled_ + stream.options().undo;
  if (read_ < reach) taken = std::min(taken, reach - read_);
  if (taken == 0) return 0;
  stay_within_reach(stream, taken);
  const StreamItem item = {.stream = &stream, .tokens = std::span(tokens_).subspan(read_, taken)};
  Stream::feed_batch(context, {&item, 1});
  read_ += taken;
  return taken;
}

void Conversation::prepare(Stream& stream, bool has_token, std::size_t bytes) {
  if (has_token) stay_within_reach(stream, 1);
  make_room_in(tokens_, 1);
  make_room_in(*reply_, bytes);
}

void Conversation::note(std::optional<Token> token, std::string_view text) {
  *reply_ += text;
  if (!token) return;
  tokens_.push_back(*token);
  ++read_;
}

void Conversation::close_reply(Stream& stream) {
  std::vector<Message> messages = messages_;
  messages.push_back({"assistant", *reply_});
  const std::vector<Token> next_prompt = prompt_for(messages, kStandIn);
  go_back(stream, std::min(read_, common_length(tokens_, next_prompt)));
  messages_ = std::move(messages);
  reply_.reset();
  fork_.reset();
  let_go_of_oldest(stream, next_prompt);
}

std::optional<std::string> Conversation::system() const {
  const bool has_one = !messages_.empty() && messages_.front().role == "system";
  return has_one ? std::optional(messages_.front().content) : std::nullopt;
}

std::vector<Token> Conversation::prompt_for(std::vector<Message> messages,
                                            std::string_view next) const {
  return prompt_with(template_, std::move(messages), next, wall_clock_);
}

void Conversation::stay_within_reach(Stream& stream, Index more) {
  if (fork_ || read_ + more - settled_ <= stream.options().undo) return;
  fork_.emplace(stream).undo(read_ - settled_);
}

/// Or further, if it must: the next turn reads whatever is missing.
void Conversation::go_back(Stream& stream, Index place) {
  if (read_ - place <= stream.undoable()) {
    stream.undo(read_ - place);
    read_ = place;
  } else if (fork_ && settled_ <= place) {
    stream = std::move(*fork_);
    read_ = settled_;
  } else {
    stream.reset();
    read_ = 0;
  }
  tokens_.resize(read_);
}

/// So that neither memory nor the time of a turn grows for ever. The stream is not touched.
void Conversation::let_go_of_oldest(const Stream& stream, const std::vector<Token>& next_prompt) {
  const std::optional<Sight> sight = stream.sight();
  const Index in_sight = stream.token_limit().value_or(sight ? sight->keep + sight->window : 0);
  const Index held = std::max(in_sight, kLeastHeldTokens);
  if (read_ <= held + held / 4) return;

  // Whole exchanges go, as templates insist that the roles alternate, and never the last.
  std::vector<Message> messages = messages_;
  const auto first = messages.begin() + (system() ? 1 : 0);
  const Index exchanges = (messages.end() - first) / 2;
  if (exchanges < 2) return;
  messages.erase(first, first + 2 * std::max<Index>(exchanges / 5, 1));
  std::vector<Token> tokens = prompt_for(messages, kStandIn);
  const std::span<const Token> unread = std::span(next_prompt).subspan(read_);
  // A template that numbers its turns needs them all.
  if (unread.size() > tokens.size() ||
      !std::ranges::equal(unread, std::span(tokens).last(unread.size()))) {
    return;
  }
  tokens.resize(tokens.size() - unread.size());
  messages_ = std::move(messages);
  tokens_ = std::move(tokens);
  read_ = std::ssize(tokens_);
}

}  // namespace retain::detail
