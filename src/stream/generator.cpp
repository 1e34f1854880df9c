#include "stream/generator.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "core/fail.hpp"
#include "text/utf8.hpp"

namespace retain::detail {
namespace {

using Notes = std::map<std::string, std::string>;

constexpr const char* kInWord = "text.in_word";
constexpr const char* kUnread = "text.unread";
constexpr const char* kUndecoded = "text.undecoded";
constexpr const char* kUnprinted = "text.unprinted";

std::string stop_note(std::size_t index) { return concat("text.stop.", index); }

/// Removes a note. One that is missing is empty.
std::string take_note(Notes& notes, const std::string& name) {
  const Notes::node_type note = notes.extract(name);
  return note ? note.mapped() : "";
}

StopFilter take_filter(Notes& notes) {
  std::vector<std::string> stops;
  while (notes.contains(stop_note(stops.size()))) {
    stops.push_back(take_note(notes, stop_note(stops.size())));
  }
  return StopFilter(std::move(stops), take_note(notes, kUnprinted));
}

bool ends_in_word(const Tokenizer& tokenizer, Token token) {
  const std::string_view bytes = tokenizer.is_special(token) ? "" : tokenizer.bytes(token);
  return !bytes.empty() && static_cast<unsigned char>(bytes.back()) > ' ';
}

}  // namespace

SamplerState sampler_state(const StreamExtras& extras) {
  return extras.sampler ? extras.sampler->state() : SamplerState{.recent = extras.recent};
}

Generator::Generator(Stream& stream, const Tokenizer& tokenizer, const StreamExtras& extras,
                     bool has_begun)
    : stream_(stream),
      tokenizer_(tokenizer),
      sampler_(extras.sampler.value()),
      notes_(extras.notes),
      has_begun_(has_begun),
      is_in_word_(!take_note(notes_, kInWord).empty()),
      half_character_(take_note(notes_, kUnread)),
      decoder_(tokenizer, {.held = take_note(notes_, kUndecoded), .is_at_start = !has_begun}),
      filter_(take_filter(notes_)) {
  // A stream that was fed by other means has no note of it.
  const std::vector<Token>& recent = sampler_.state().recent;
  if (!recent.empty()) is_in_word_ = ends_in_word(tokenizer, recent.back());
}

void Generator::stop_at(std::vector<std::string> stops) {
  filter_ = StopFilter(std::move(stops), filter_.held());
}

std::vector<Token> Generator::encode(std::string_view bytes, bool ends_prompt) {
  if (!encoder_) encoder_.emplace(tokenizer_, EncodeOptions{.continues = has_begun_});
  const std::string text = half_character_.append(bytes);
  const std::size_t whole = text.size() - unfinished_suffix(text);
  half_character_.erase(0, whole);
  std::vector<Token> tokens;
  encoder_->push(std::string_view(text).substr(0, whole), tokens);
  if (ends_prompt) std::exchange(encoder_, std::nullopt)->finish(tokens);
  return tokens;
}

/// `change` must feed the stream last, since that cannot be taken back.
template <class Change>
auto Generator::all_or_nothing(const Change& change) {
  std::tuple before(Sampler(sampler_.options(), sampler_.state()), decoder_, filter_, has_begun_,
                    is_in_word_);
  try {
    return change();
  } catch (...) {
    std::tie(sampler_, decoder_, filter_, has_begun_, is_in_word_) = std::move(before);
    throw;
  }
}

void Generator::take(Context& context, std::span<const Token> tokens) {
  if (tokens.empty()) return;
  all_or_nothing([&] {
    sampler_.remember(tokens);
    // What the model writes may finish a character of the prompt, and is not the start of the text.
    for (const Token token : tokens) decoder_.push(token);
    note_last(tokens.back());
    const StreamItem item = {.stream = &stream_, .tokens = tokens};
    Stream::feed_batch(context, {&item, 1});
  });
  logits_ = {};
}

void Generator::take_half_character(Context& context) {
  if (half_character_.empty()) return;
  take(context, tokenizer_.encode(half_character_, {.continues = has_begun_}));
  half_character_.clear();
}

Generator::Step Generator::next(Context& context) {
  take_half_character(context);
  return all_or_nothing([&] {
    Step step = draw(context);
    feed_drawn(context);
    return step;
  });
}

void Generator::feed_drawn(Context& context) { logits_ = stream_.feed(context, {&drawn_, 1}); }

Generator::Step Generator::draw(Context& context) {
  take_half_character(context);
  if (logits_.empty()) logits_ = stream_.feed(context, {});
  require(!logits_.empty(), "the model has no begin token, so it needs a prompt");

  const Token token = drawn_ = sampler_.sample(logits_);
  Step step;
  if (is_end(token)) {
    step = {finish(), true};
  } else {
    StopFilter::Passed passed = filter_.push(decoder_.push(token));
    step = {std::move(passed.text), passed.has_stopped};
  }
  note_last(token);
  return step;
}

void Generator::note_last(Token token) {
  is_in_word_ = ends_in_word(tokenizer_, token);
  // The text has begun even if its tokens are all special, so that a saved stream's position alone
  // tells whether a leading space is kept.
  has_begun_ = true;
  if (decoder_.state().is_at_start) {
    decoder_ = TextDecoder(tokenizer_, {.held = decoder_.state().held, .is_at_start = false});
  }
}

bool Generator::is_end(Token token) const {
  // A config.json often keeps a default id that its tokenizer uses for ordinary text.
  return token == tokenizer_.end_token() ||
         (tokenizer_.is_special(token) &&
          std::ranges::count(stream_.model().info().end_tokens, token) > 0);
}

std::string Generator::finish() { return release().append(decoder_.finish()); }

std::string Generator::remove_note(const std::string& name) { return take_note(notes_, name); }

StreamExtras Generator::extras() const {
  StreamExtras extras;
  extras.sampler = sampler_;
  extras.notes = notes_;
  const auto note = [&](const std::string& name, const std::string& bytes) {
    if (!bytes.empty()) extras.notes[name] = bytes;
  };
  note(kInWord, is_in_word_ ? "1" : "");
  note(kUnread, half_character_);
  note(kUndecoded, decoder_.state().held);
  note(kUnprinted, filter_.held());
  for (std::size_t i = 0; i < filter_.stops().size(); ++i) note(stop_note(i), filter_.stops()[i]);
  return extras;
}

}  // namespace retain::detail
