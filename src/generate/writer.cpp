#include "generate/writer.hpp"

#include <algorithm>
#include <charconv>
#include <random>

#include "base/fail.hpp"
#include "base/strings/utf8.hpp"
#include "generate/uniform.hpp"
#include "model/model_data.hpp"

namespace retain::detail {
namespace {

constexpr const char* kInWord = "text.in_word";
constexpr const char* kUnread = "text.unread";
constexpr const char* kUndecoded = "text.undecoded";
constexpr const char* kUnprinted = "text.unprinted";
constexpr const char* kSpecials = "text.special.";
constexpr const char* kUnwritten = "text.unwritten";

constexpr SamplerOptions kUsualSampling = {.temperature = 0.8};
/// For a repetition window that has yet to be chosen.
constexpr Index kRecentBeforeSampling = 4096;

/// The notes `prefix`0, `prefix`1 and so on.
std::vector<std::string> take_list(Notes& notes, const char* prefix) {
  std::vector<std::string> list;
  while (notes.contains(concat(prefix, list.size()))) {
    list.push_back(take_note(notes, concat(prefix, list.size())));
  }
  return list;
}

StopFilter::Held take_held(Notes& notes) {
  StopFilter::Held held = {take_note(notes, kUnprinted), {}};
  for (const std::string& note : take_list(notes, kSpecials)) {
    StopFilter::Special special = {0, note.substr(note.find(' ') + 1)};
    std::from_chars(note.data(), note.data() + note.size(), special.place);
    held.specials.push_back(std::move(special));
  }
  return held;
}

}  // namespace

Writer::Writer(Model model, StreamExtras saved)
    : model_(std::move(model)),
      tokenizer_(find_tokenizer(model_)),
      saved_stops_(take_list(saved.notes, kStopNotes)),
      sampler_(saved.sampler ? saved.sampler->state() : SamplerState{.recent = saved.recent}),
      unread_(take_note(saved.notes, kUnread)),
      undecoded_(take_note(saved.notes, kUndecoded)),
      filter_(saved_stops_, take_held(saved.notes)),
      ready_(take_note(saved.notes, kUnwritten)),
      is_in_word_(!take_note(saved.notes, kInWord).empty()) {
  if (saved.sampler) options_ = saved_options_ = saved.sampler->options();
  others_notes_ = std::make_shared<const Notes>(std::move(saved.notes));
  // An interrupted write may have cut a character, whose start has been shown.
  ready_.erase(ready_.begin(), std::ranges::find_if_not(ready_, is_continuation));
  require(valid_prefix(ready_) == ready_.size(), "its note ", kUnwritten, " is not valid UTF-8");
  // A stream that was fed by other means has no note of it.
  if (!sampler_.recent.empty()) note_last(sampler_.recent.back());
}

StreamExtras Writer::extras() const {
  StreamExtras extras = {.notes = *others_notes_};
  if (options_) {
    extras.sampler.emplace(*options_, sampler_);
  } else {
    extras.recent = sampler_.recent;
  }
  put_note(extras.notes, kInWord, is_in_word_ ? "1" : "");
  put_note(extras.notes, kUnread, unread_);
  put_note(extras.notes, kUndecoded, undecoded_);
  put_note(extras.notes, kUnprinted, filter_.held().text);
  for (int number = 0; const auto& [place, spelling] : filter_.held().specials) {
    put_note(extras.notes, concat(kSpecials, number++), concat(place, " ", spelling));
  }
  put_note(extras.notes, kUnwritten, ready_);
  for (std::size_t i = 0; i < filter_.stops().size(); ++i) {
    put_note(extras.notes, concat(kStopNotes, i), filter_.stops()[i]);
  }
  return extras;
}

void Writer::choose(const GenerateOptions& options) {
  SamplerOptions base = saved_options_.value_or(model_.info().sampling.over(kUsualSampling));
  if (!saved_options_ && !options.sampling.seed) base.seed = std::random_device()();
  options_ = options.sampling.over(base);
  sampler_ = Sampler(*options_, sampler_).state();
  filter_ = StopFilter(options.stop.value_or(saved_stops_), filter_.held());
}

std::string Writer::whole_characters(std::string_view bytes) {
  std::string text = unread_;
  text += bytes;
  unread_ = text.substr(text.size() - unfinished_suffix(text));
  text.resize(text.size() - unread_.size());
  return text;
}

void Writer::follow(std::span<const Token> tokens) {
  release();
  Sampler recent({.repetition_window = remembered()}, sampler_);
  recent.remember(tokens);
  sampler_ = recent.state();
  if (tokenizer_ == nullptr || tokens.empty()) return undecoded_.clear();
  // What the model writes may finish a character of the prompt.
  TextDecoder decoder(*tokenizer_, {.held = undecoded_, .is_at_start = false});
  for (const Token token : tokens) decoder.push(token);
  undecoded_ = decoder.state().held;
  note_last(tokens.back());
}

void Writer::follow_undo(Index tokens) {
  std::vector<Token> recent = std::move(sampler_.recent);
  recent.resize(std::max<Index>(std::ssize(recent) - tokens, 0));
  start_after(recent);
}

void Writer::start_after(std::span<const Token> tokens) {
  filter_.release();
  for (std::string* text : {&unread_, &undecoded_, &ready_}) text->clear();
  sampler_.recent.clear();
  is_in_word_ = false;
  follow(tokens.last(std::min<Index>(std::ssize(tokens), remembered())));
}

Draw Writer::next_draw(std::span<const Bias> biases) const {
  return {*options_, uniform(options_->seed, sampler_.draws), sampler_.recent, biases};
}

std::vector<Question> Writer::next_draws(std::span<const Token> guesses,
                                         std::vector<Token>& history) const {
  history = sampler_.recent;
  history.insert(history.end(), guesses.begin(), guesses.end());
  std::vector<Question> questions;
  for (Index row = 0; row <= std::ssize(guesses); ++row) {
    const auto known = std::span(history).first(sampler_.recent.size() + row);
    questions.push_back({row, Draw{*options_, uniform(options_->seed, sampler_.draws + row),
                                   known.last(std::min<Index>(std::ssize(known), remembered()))}});
  }
  return questions;
}

Writer::Drawn Writer::draw(const LogitRow& row, std::span<const Bias> biases, DrawScratch& scratch,
                           bool starts_text) {
  const Token token = draw_from(row, *options_, sampler_, biases, scratch);
  note_last(token);
  if (is_end(token)) {
    finish();
    return {token, true};
  }
  TextDecoder decoder(*tokenizer_, {.held = undecoded_, .is_at_start = starts_text});
  const std::string_view text = decoder.push(token);
  StopFilter::Passed passed = filter_.push(text);
  if (!passed.has_stopped && tokenizer_->is_special(token)) {
    ready_ += passed.text;
    passed = filter_.push_special(tokenizer_->bytes(token));
  }
  undecoded_ = decoder.state().held;
  ready_ += passed.text;
  return {token, passed.has_stopped};
}

void Writer::finish() {
  TextDecoder decoder(*tokenizer_, {.held = std::exchange(undecoded_, {})});
  ready_ += filter_.push(decoder.finish()).text;
  release();
}

Index Writer::remembered() const {
  return options_ ? options_->repetition_window : kRecentBeforeSampling;
}

void Writer::note_last(Token token) {
  if (tokenizer_ == nullptr) return;
  const std::string_view bytes = tokenizer_->is_special(token) ? "" : tokenizer_->bytes(token);
  is_in_word_ = !bytes.empty() && static_cast<unsigned char>(bytes.back()) > ' ';
}

bool Writer::is_end(Token token) const {
  if (token == tokenizer_->end_token()) return true;
  // A config.json often keeps its class's default, from 0 to 2, where its tokenizer has a letter.
  const bool is_stale =
      token <= 2 && !tokenizer_->is_special(token) && tokenizer_->bytes(token).size() == 1;
  return !is_stale && std::ranges::count(model_.info().end_tokens, token) > 0;
}

}  // namespace retain::detail
