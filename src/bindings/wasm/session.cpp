// Sessions, which JavaScript calls streams, and scorers.
#include "retain/session.hpp"

#include <array>
#include <cmath>

#include "base/fail.hpp"
#include "exports.hpp"
#include "model/model_data.hpp"
#include "retain/scorer.hpp"

namespace retain::wasm {
namespace {

/// Ends each text of a list. UTF-8 never has it.
constexpr char kTextEnd = '\xFF';

/// NaN stands for an option that is left out.
template <class T>
std::optional<T> if_given(double number) {
  return std::isnan(number) ? std::nullopt : std::optional(static_cast<T>(number));
}

}  // namespace

StreamOptions stream_options(const Model& model, int undo, int token_limit, double keep) {
  detail::data_of(model).for_each_mixer(
      [&](const detail::Mixer& mixer) { require_state_fits(mixer.op->spec().shape, 2.0 * undo); });
  require_fits("the state", (undo + 1.0) * static_cast<double>(model.info().width));
  return {.undo = undo, .token_limit = token_limit, .keep = if_given<Index>(keep)};
}

RETAIN_EXPORT stream_create(const Held<Model>* model, int undo, int token_limit, double keep,
                            int draft, bool has_system, const char* system, std::size_t size) {
  return guarded([&] {
    SessionOptions options = {.stream = stream_options(model->value, undo, token_limit, keep),
                              .draft = draft};
    if (has_system) options.system.emplace(system, size);
    reply_with_new<Session>(model->value, options);
  });
}

RETAIN_EXPORT stream_copy(const Held<Session>* session) {
  return guarded([&] { reply_with_new<Session>(session->value); });
}

RETAIN_EXPORT stream_position(const Held<Session>* session) {
  return guarded([&] { reply_number(static_cast<double>(session->value.stream().position())); });
}

RETAIN_EXPORT stream_bytes(const Held<Session>* session) {
  return guarded([&] { reply_number(static_cast<double>(session->value.stream().bytes())); });
}

RETAIN_EXPORT stream_ending(const Held<Session>* session) {
  return guarded([&] { reply(name_of(session->value.generation().ending)); });
}

/// A list of each role and its content in turn.
RETAIN_EXPORT stream_messages(const Held<Session>* session) {
  return guarded([&] {
    std::string list;
    for (const auto& [role, content] : session->value.messages()) {
      list += detail::concat(role, kTextEnd, content, kTextEnd);
    }
    reply(list);
  });
}

RETAIN_EXPORT stream_encode(Held<Session>* session, const char* text, std::size_t size) {
  return guarded([&] { reply(session->value.encode({text, size})); });
}

/// Replies with the logits after the last token, or after every one.
RETAIN_EXPORT stream_feed(Held<Session>* session, const Token* tokens, std::size_t count,
                          bool every) {
  return guarded([&] {
    const Index rows = every ? static_cast<Index>(count) : 1;
    const Index vocabulary = session->value.stream().model().info().vocabulary;
    session->value.feed(context(), {tokens, count},
                        {.rows = every ? OutputRows::every : OutputRows::last,
                         .logits = reply_floats(rows * vocabulary)});
  });
}

/// The same with the hidden states.
RETAIN_EXPORT stream_feed_vectors(Held<Session>* session, const float* vectors, std::size_t size,
                                  bool every) {
  return guarded([&] {
    const SessionItem item = {.session = &session->value, .vectors = {vectors, size}};
    const Index width = session->value.stream().model().info().width;
    Session::feed_batch(context(), {&item, 1},
                        {.rows = every ? OutputRows::every : OutputRows::last,
                         .hidden = reply_floats(every ? static_cast<Index>(size) : width)});
  });
}

/// Throws, since a session's model takes no frames.
RETAIN_EXPORT stream_require_frames(const Held<Session>* session) {
  return guarded([&] { detail::for_frames(session->value.stream().model()); });
}

/// Replies with the options for one of the next three.
RETAIN_EXPORT generate_options(double max_tokens, double repetition_penalty,
                               double repetition_window, double temperature, double top_k,
                               double top_p, double min_p, bool has_seed, std::uint64_t seed,
                               bool has_stops, const char* stops, std::size_t size, bool pause) {
  return guarded([&] {
    GenerateOptions options = {
        .max_tokens = if_given<Index>(max_tokens),
        .sampling = {if_given<double>(repetition_penalty), if_given<Index>(repetition_window),
                     if_given<double>(temperature), if_given<Index>(top_k), if_given<double>(top_p),
                     if_given<double>(min_p), has_seed ? std::optional(seed) : std::nullopt},
        .pause = pause};
    if (has_stops) options.stop.emplace();
    for (std::string_view rest(stops, size); options.stop && !rest.empty();) {
      rest.remove_prefix(options.stop->emplace_back(rest.substr(0, rest.find(kTextEnd))).size() +
                         1);
    }
    reply_with_new<GenerateOptions>(options);
  });
}

RETAIN_EXPORT stream_generate(Held<Session>* session, const char* prompt, std::size_t size,
                              const Held<GenerateOptions>* options) {
  return guarded(
      [&] { session->value.generate(context(), std::string_view(prompt, size), options->value); });
}

RETAIN_EXPORT stream_generate_from_ids(Held<Session>* session, const Token* prompt,
                                       std::size_t count, const Held<GenerateOptions>* options) {
  return guarded(
      [&] { session->value.generate(context(), std::span(prompt, count), options->value); });
}

RETAIN_EXPORT stream_reply(Held<Session>* session, const char* message, std::size_t size,
                           const Held<GenerateOptions>* options) {
  return guarded([&] { session->value.reply(context(), {message, size}, options->value); });
}

/// Replies with the next piece, which is empty after the last.
RETAIN_EXPORT stream_next(Held<Session>* session) {
  return guarded([&] {
    // The reply is made before the stream changes, so that a lack of memory loses no text.
    bool has_text = false;
    const auto show = [&](std::string_view text) {
      reply(text);
      has_text = true;
    };
    reply(std::string_view());
    while (!has_text && session->value.step(context(), show)) {
    }
  });
}

RETAIN_EXPORT stream_undo(Held<Session>* session, int tokens) {
  return guarded([&] { session->value.undo(tokens); });
}

RETAIN_EXPORT stream_reset(Held<Session>* session) {
  return guarded([&] { session->value.reset(); });
}

RETAIN_EXPORT stream_save(const Held<Session>* session) {
  return guarded([&] { reply(session->value.save()); });
}

RETAIN_EXPORT stream_load(Held<Session>* session, const std::byte* bytes, std::size_t size) {
  return guarded([&] { session->value.load(std::span(bytes, size)); });
}

RETAIN_EXPORT scorer_create(const Held<Model>* model, double length, int token_limit, double keep) {
  return guarded([&] {
    const StreamOptions stream = stream_options(model->value, 0, token_limit, keep);
    reply_with_new<Scorer>(model->value, ScorerOptions{if_given<Index>(length), stream});
  });
}

RETAIN_EXPORT scorer_add_text(Held<Scorer>* scorer, const char* text, std::size_t size,
                              bool is_last) {
  return guarded([&] { scorer->value.add(context(), std::string_view(text, size), is_last); });
}

RETAIN_EXPORT scorer_add_ids(Held<Scorer>* scorer, const Token* tokens, std::size_t count) {
  return guarded([&] { scorer->value.add(context(), std::span(tokens, count)); });
}

RETAIN_EXPORT scorer_total(const Held<Scorer>* scorer) {
  return guarded([&] {
    const Score& total = scorer->value.total();
    reply(std::array{static_cast<double>(total.tokens), static_cast<double>(total.scored_tokens),
                     static_cast<double>(total.bytes), total.nats, total.perplexity(),
                     total.bits_per_byte()});
  });
}

RETAIN_EXPORT scorer_clear(Held<Scorer>* scorer) {
  return guarded([&] { scorer->value.clear_total(); });
}

}  // namespace retain::wasm
