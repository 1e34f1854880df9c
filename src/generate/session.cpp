// Each call does all that can fail on a copy of the writer, and changes the stream last.
#include "retain/session.hpp"

#include <array>
#include <utility>

#include "generate/session_data.hpp"
#include "runtime/stream_data.hpp"

namespace retain {

using detail::require;
using detail::SessionData;
using detail::StreamData;
using detail::Writer;

namespace {

void require_plain_text(const SessionData& data) {
  require(!data.conversation,
          "this is a conversation, so it goes on only by a reply, as in 'retain chat'");
}

Writer writer_for(const SessionData& data, const GenerateOptions& options) {
  data.model.tokenizer();
  require(options.max_tokens.value_or(0) >= GenerateOptions::kNoLimit,
          "max_tokens must be at least 0, or -1 for no limit, not ",
          options.max_tokens.value_or(0));
  Writer writer = data.writer;
  writer.choose(options);
  return writer;
}

void begin_writing(SessionData& data, Writer writer, Index max_tokens, bool pauses) noexcept {
  data.writer = std::move(writer);
  data.generation = {.sampling = data.writer.options()};
  data.is_writing = true;
  data.is_cancelled = false;
  data.pauses = pauses;
  data.max_tokens = max_tokens;
  // The next token has been drawn there already, under the last options.
  if (detail::keeps_its_logits(data.model)) data.has_logits = false;
}

std::vector<Token> encode_with(Writer& writer, std::optional<detail::TextReader>& reader,
                               const Stream& stream, std::string_view text, bool is_last) {
  // Taken out, so that an error ends the text.
  std::optional<detail::TextReader> current = std::exchange(reader, std::nullopt);
  std::vector<Token> tokens = current ? std::vector<Token>() : current.emplace(stream).opening();
  current->push(writer.whole_characters(text), is_last, tokens);
  if (!is_last) reader = std::move(current);
  return tokens;
}

void take(SessionData& data, Context& context, Writer& writer, std::span<const Token> tokens) {
  if (tokens.empty()) return;
  writer.follow(tokens);
  const StreamItem item = {.stream = &data.stream, .tokens = tokens};
  Stream::feed_batch(context, {&item, 1});
  data.guesser.read(tokens);
  data.has_logits = false;
}

void start_text(SessionData& data, Context& context, Writer writer, std::span<const Token> prompt,
                const GenerateOptions& options) {
  take(data, context, writer, prompt);
  begin_writing(data, std::move(writer), options.max_tokens.value_or(GenerateOptions::kTextTokens),
                options.pause);
  data.generation.tokens_read = std::ssize(prompt);
}

/// As Lookahead::feed. `writer` has followed the first token, and will make the next draw.
void look_ahead(SessionData& data, Context& context, const Writer& writer,
                std::span<const Token> tokens) {
  std::vector<Token> history;
  std::vector<detail::Question> questions;
  if (detail::keeps_its_logits(data.model)) {
    questions = writer.next_draws(tokens.subspan(tokens.empty() ? 0 : 1), history);
  }
  data.lookahead.feed(context, data.stream, tokens, questions);
}

/// Has the stream take what is left of the prompt, and makes room for one more token.
detail::LogitRow next_row(SessionData& data, Context& context) {
  Writer writer = data.writer;
  if (const std::string rest = writer.take_half_character(); !rest.empty()) {
    const EncodeOptions place = {.continues = detail::has_begun(data.stream)};
    take(data, context, writer, data.model.tokenizer().encode(rest, place));
    data.writer = std::move(writer);
  }
  require(data.stream.position() > 0, "the model has no begin token, so it needs a prompt");
  StreamData& stream = StreamData::of(data.stream);
  stream.make_room(stream.position() + 1, true);
  if (!data.has_logits) look_ahead(data, context, data.writer, {});
  data.has_logits = true;
  return data.lookahead.next_row(data.stream);
}

/// A right guess saves a step. Any guess costs a share of one, which is far less in a model too
/// large for the caches, since its step waits for the weights.
float least_chance_for(const Model& model) {
  constexpr Index kCachedParameters = Index{1} << 24;
  return model.info().parameters > kCachedParameters ? 0.25F : 0.5F;
}

/// Has the stream take a token that was drawn, with guesses at up to `wanted` more. Returns whether
/// it had been guessed itself.
bool take_drawn(SessionData& data, Context& context, const Writer& writer, Token token,
                Index wanted) {
  data.guesser.follow(token);
  if (data.lookahead.confirm(data.stream, token)) return true;
  std::array<Token, 1 + detail::kMostDraft> tokens = {token};
  const Index room = std::min(wanted, detail::Lookahead::room_in(data.stream));
  const Index guesses =
      data.guesser.guess(std::span(tokens).subspan(1, room), least_chance_for(data.model));
  look_ahead(data, context, writer, std::span(tokens).first(1 + guesses));
  return false;
}

/// Writes one token, unless there are to be no more.
void write_token(SessionData& data, Context& context,
                 const std::function<void(std::string_view)>& show) {
  Generation generation = data.generation;
  const bool draws = !data.is_cancelled && generation.tokens_written != data.max_tokens;
  const detail::LogitRow row = draws ? next_row(data, context) : detail::LogitRow();
  Writer writer = data.writer;
  std::optional<Token> token;
  if (draws) {
    const bool is_first =
        data.conversation ? generation.tokens_written == 0 : !detail::has_begun(data.stream);
    const Writer::Drawn drawn = writer.draw(row, {}, data.scratch, is_first);
    token = drawn.token;
    ++generation.tokens_written;
    if (drawn.has_ended) generation.ending = Ending::stop;
  }
  if (generation.ending == Ending::none &&
      (data.is_cancelled || generation.tokens_written == data.max_tokens)) {
    generation.ending = data.is_cancelled ? Ending::cancelled : Ending::length;
    if (!data.pauses) data.conversation ? writer.finish() : writer.release();
  }
  const std::string text = writer.take_ready();
  if (data.conversation) data.conversation->prepare(data.stream, token.has_value(), text.size());

  if (!text.empty()) show(text);
  if (token) {
    const bool has_ended = generation.ending != Ending::none;
    const Index left = data.max_tokens == GenerateOptions::kNoLimit
                           ? detail::kMostDraft
                           : data.max_tokens - generation.tokens_written;
    if (take_drawn(data, context, writer, *token, has_ended ? 0 : left)) {
      ++generation.tokens_guessed;
    }
    if (has_ended) data.lookahead.rest(data.stream);
  }
  if (data.conversation) data.conversation->note(token, text);
  data.writer = std::move(writer);
  data.generation = generation;
  data.is_writing = generation.ending == Ending::none;
}

}  // namespace

std::string_view name_of(Ending ending) {
  constexpr std::array kNames = {"", "stop", "length", "cancelled"};
  return kNames.at(static_cast<std::size_t>(ending));
}

Pieces::Iterator Pieces::begin() {
  piece_.clear();
  while (piece_.empty() &&
         session_->step(*context_, [&](std::string_view text) { piece_ = text; })) {
  }
  return {this};
}

std::string Pieces::text() {
  std::string whole;
  while (session_->step(*context_, [&](std::string_view text) { whole += text; })) {
  }
  return whole;
}

Session::Session(const Model& model, const SessionOptions& options)
    : data_(std::make_unique<SessionData>(
          detail::SessionState(detail::for_text(model), options, options.system.has_value()))) {}
Session::Session(const Session& other)
    : data_(std::make_unique<SessionData>(detail::SessionState(SessionData::at_rest(other)))) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(const Session& other) { return *this = Session(other); }
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

Pieces Session::generate(Context& context, std::string_view prompt,
                         const GenerateOptions& options) {
  SessionData& data = SessionData::at_rest(*this);
  require_plain_text(data);
  Writer writer = writer_for(data, options);
  const std::vector<Token> tokens = encode_with(writer, data.reader, data.stream, prompt, true);
  start_text(data, context, std::move(writer), tokens, options);
  return {*this, context};
}

Pieces Session::generate(Context& context, std::span<const Token> prompt,
                         const GenerateOptions& options) {
  SessionData& data = SessionData::at_rest(*this);
  require_plain_text(data);
  start_text(data, context, writer_for(data, options), prompt, options);
  return {*this, context};
}

Pieces Session::reply(Context& context, std::string_view message, const GenerateOptions& options) {
  SessionData& data = SessionData::at_rest(*this);
  require(!options.pause, "a reply cannot pause");
  Writer writer = writer_for(data, options);
  data.has_logits = false;
  if (data.conversation) {
    data.close_reply();
    data.conversation->ask(data.stream, message);
  } else {
    require(data.stream.position() == 0, detail::kNoConversation);
    detail::SessionState begun(data.model, data.options, true);
    begun.conversation->ask(begun.stream, message);
    data.stream = std::move(begun.stream);
    data.conversation = std::move(begun.conversation);
  }
  begin_writing(data, std::move(writer), options.max_tokens.value_or(GenerateOptions::kReplyTokens),
                false);
  data.writer.start_after(data.conversation->tokens());
  data.guesser.clear();
  data.guesser.read(data.conversation->tokens());
  return {*this, context};
}

bool Session::step(Context& context, const std::function<void(std::string_view)>& show) {
  SessionData& data = SessionData::at_rest(*this);
  if (!data.is_writing) {
    data.close_reply();
    return false;
  }
  const bool may_read = data.conversation && !data.is_cancelled;
  const Index read =
      may_read ? data.conversation->read_some(context, data.stream, data.options.feed) : 0;
  data.generation.tokens_read += read;
  if (read == 0) write_token(data, context, show);
  return true;
}

void Session::cancel() { SessionData::of(*this).is_cancelled = true; }

void Session::put_back(std::string_view text) { SessionData::of(*this).writer.put_back(text); }

std::vector<Token> Session::encode(std::string_view text, bool is_last) {
  SessionData& data = SessionData::of(*this);
  require_plain_text(data);
  Writer writer = data.writer;
  std::vector<Token> tokens = encode_with(writer, data.reader, data.stream, text, is_last);
  data.writer = std::move(writer);
  return tokens;
}

void Session::feed(Context& context, std::span<const Token> tokens, const StreamOutputs& outputs) {
  const SessionItem item = {.session = this, .tokens = tokens};
  feed_batch(context, {&item, 1}, outputs);
}

void Session::feed_batch(Context& context, std::span<const SessionItem> batch,
                         const StreamOutputs& outputs) {
  std::vector<StreamItem> items;
  std::vector<std::pair<SessionData*, Writer>> changes;
  for (const SessionItem& item : batch) {
    require(item.session != nullptr, "a session of the batch is null");
    SessionData& data = SessionData::of(*item.session);
    items.push_back({&data.stream, item.tokens, item.vectors});
    if (item.tokens.empty() && item.vectors.empty()) continue;
    require_plain_text(data);
    changes.emplace_back(&data, data.writer).second.follow(item.tokens);
  }
  Stream::feed_batch(context, items, outputs);
  for (const SessionItem& item : batch) SessionData::of(*item.session).guesser.read(item.tokens);
  for (auto& [data, writer] : changes) {
    data->writer = std::move(writer);
    data->has_logits = false;
  }
}

void Session::undo(Index tokens) {
  SessionData& data = SessionData::at_rest(*this);
  if (tokens == 0) return;
  require_plain_text(data);
  Writer writer = data.writer;
  writer.follow_undo(std::max<Index>(tokens, 0));
  data.stream.undo(tokens);
  data.writer = std::move(writer);
  data.has_logits = false;
}

void Session::reset() {
  const SessionData& data = SessionData::of(*this);
  *this = Session(data.model, data.options);
}

const Stream& Session::stream() const { return SessionData::of(*this).stream; }
const Generation& Session::generation() const { return SessionData::of(*this).generation; }
bool Session::is_in_word() const { return SessionData::of(*this).writer.is_in_word(); }

std::string_view Session::half_character() const {
  return SessionData::of(*this).writer.half_character();
}

std::span<const Message> Session::messages() const {
  const SessionData& data = SessionData::of(*this);
  return data.conversation ? data.conversation->messages() : std::span<const Message>();
}

}  // namespace retain
