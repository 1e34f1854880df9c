// Models, tokenizers and streams.
#include <array>
#include "core/fail.hpp"
#include "exports.hpp"
#include "stream/session.hpp"

namespace retain::wasm {

using detail::Session;

/// A `mask` of −1 keeps the model's own.
RETAIN_EXPORT model_load(const char* path, std::size_t size, int mask, int block) {
  return guarded([&] {
    const Model model = Model::load(std::string(path, size));
    reply_with_new<Model>(mask < 0 ? model : model.with_mask(static_cast<Mask>(mask), block));
  });
}

/// As JSON.
RETAIN_EXPORT model_info(const Held<Model>* model) {
  return guarded([&] {
    const ModelInfo& info = model->value.info();
    reply(detail::concat(R"({"dialect":")", info.dialect, R"(","vocabulary":)", info.vocabulary,
                         R"(,"width":)", info.width, R"(,"layers":)", info.layers,
                         R"(,"parameters":)", info.parameters, R"(,"beginToken":)",
                         info.begin_token ? detail::concat(*info.begin_token) : "null", "}"));
  });
}

RETAIN_EXPORT tokenizer_load(const char* path, std::size_t size) {
  return guarded([&] { reply_with_new<Tokenizer>(Tokenizer::load(std::string(path, size))); });
}

RETAIN_EXPORT tokenizer_before_text(const Held<Tokenizer>* tokenizer, const Held<Model>* model) {
  return guarded(
      [&] { reply(tokenizer->value.tokens_before_text(model->value.info().begin_token)); });
}

RETAIN_EXPORT tokenizer_encode(const Held<Tokenizer>* tokenizer, const char* text, std::size_t size,
                               bool continues) {
  return guarded([&] { reply(tokenizer->value.encode({text, size}, {.continues = continues})); });
}

RETAIN_EXPORT tokenizer_decode(const Held<Tokenizer>* tokenizer, const Token* tokens,
                               std::size_t count) {
  return guarded([&] { reply(detail::decode(tokenizer->value, {tokens, count})); });
}

RETAIN_EXPORT stream_create(const Held<Model>* model, int undo, int token_limit) {
  return guarded([&] {
    for (Index layer = 0; layer < model->value.info().layers; ++layer) {
      require_state_fits(model->value.spec(layer).shape, 2.0 * undo);
    }
    require_fits("the state", (undo + 1.0) * static_cast<double>(model->value.info().width));
    reply_with_new<Session>(model->value, StreamOptions{.undo = undo, .token_limit = token_limit});
  });
}

RETAIN_EXPORT stream_copy(const Held<Session>* session) {
  return guarded([&] { reply_with_new<Session>(session->value); });
}

RETAIN_EXPORT stream_position(Held<Session>* session) {
  return guarded([&] { reply_number(static_cast<double>(session->value.stream().position())); });
}

RETAIN_EXPORT stream_bytes(Held<Session>* session) {
  return guarded([&] { reply_number(session->value.stream().bytes()); });
}

/// Replies with the logits after the last token, or after every one.
RETAIN_EXPORT stream_feed(Held<Session>* session, const Token* tokens, std::size_t count,
                          bool every) {
  return guarded([&] {
    Stream& stream = session->value.stream();
    const StreamItem item = {.stream = &stream, .tokens = {tokens, count}};
    const Index rows = every ? count : 1;
    Session::feed_batch(context(), std::array{&session->value}, {&item, 1},
                        {.rows = every ? OutputRows::every : OutputRows::last,
                         .logits = reply_floats(rows * stream.model().info().vocabulary)});
  });
}

/// The same with the hidden states.
RETAIN_EXPORT stream_feed_vectors(Held<Session>* session, const float* vectors, std::size_t size,
                                  bool every) {
  return guarded([&] {
    Stream& stream = session->value.stream();
    const StreamItem item = {.stream = &stream, .vectors = {vectors, size}};
    Session::feed_batch(context(), std::array{&session->value}, {&item, 1},
                        {.rows = every ? OutputRows::every : OutputRows::last,
                         .hidden = reply_floats(every ? size : stream.model().info().width)});
  });
}

/// Each of the `stops` ends with the byte FF, which UTF-8 never has.
RETAIN_EXPORT stream_start(Held<Session>* session, const Held<Tokenizer>* tokenizer,
                           double repetition_penalty, int repetition_window, double temperature,
                           int top_k, double top_p, double min_p, std::uint64_t seed,
                           const char* stops, std::size_t stop_bytes, const Token* before_text,
                           std::size_t before_count, const Token* prompt, std::size_t count) {
  return guarded([&] {
    std::vector<std::string> stop_strings;
    for (std::string_view rest(stops, stop_bytes); !rest.empty();) {
      rest.remove_prefix(stop_strings.emplace_back(rest.substr(0, rest.find('\xFF'))).size() + 1);
    }
    session->value.start(
        context(), tokenizer->value,
        {repetition_penalty, repetition_window, temperature, top_k, top_p, min_p, seed},
        std::move(stop_strings), {before_text, before_count}, {prompt, count});
  });
}

/// Replies with a byte that is 1 if the text has ended, and then the token's text.
RETAIN_EXPORT stream_next(Held<Session>* session, const Held<Tokenizer>* tokenizer) {
  return guarded([&] {
    const auto [text, has_ended] = session->value.next(context(), tokenizer->value);
    reply(static_cast<char>(has_ended) + text);
  });
}

RETAIN_EXPORT stream_release(Held<Session>* session, const Held<Tokenizer>* tokenizer) {
  return guarded([&] { reply(session->value.release(tokenizer->value)); });
}

RETAIN_EXPORT stream_undo(Held<Session>* session, int tokens) {
  return guarded([&] { session->value.undo(tokens); });
}

RETAIN_EXPORT stream_reset(Held<Session>* session) {
  return guarded([&] { session->value.reset(); });
}

RETAIN_EXPORT stream_save(Held<Session>* session) {
  return guarded([&] { reply(save_state(session->value.stream(), session->value.extras())); });
}

RETAIN_EXPORT stream_load(Held<Session>* session, const std::byte* bytes, std::size_t size) {
  return guarded([&] {
    session->value.replace_extras(load_state(session->value.stream(), std::span(bytes, size)));
  });
}

}  // namespace retain::wasm
