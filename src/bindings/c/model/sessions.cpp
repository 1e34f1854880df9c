#include "bindings/c/model/handles.hpp"
#include "retain/session.hpp"

using namespace retain::c;
using retain::GenerateOptions;
using retain::Session;

struct retain_session : Handle<Kind::session> {
  Session session;
  std::string piece = {};
};

namespace {

static_assert(GenerateOptions::kNoLimit == RETAIN_NO_LIMIT);
static_assert(static_cast<int>(retain::Ending::cancelled) == RETAIN_ENDING_CANCELLED);

template <class T>
std::optional<T> if_set(const T* value) {
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

GenerateOptions to_generate_options(const retain_generate_options* theirs) {
  const retain_generate_options given = read(theirs, "options");
  GenerateOptions options = {
      .max_tokens = if_set(given.max_tokens),
      .sampling = {if_set(given.repetition_penalty), if_set(given.repetition_window),
                   if_set(given.temperature), if_set(given.top_k), if_set(given.top_p),
                   if_set(given.min_p), if_set(given.seed)},
      .pause = given.pause != 0};
  if (given.stop != nullptr) options.stop.emplace();
  for (const char* stop : array(given.stop, given.stop_count, "options.stop")) {
    options.stop->emplace_back(&at(stop, "an element of options.stop"));
  }
  return options;
}

}  // namespace

retain_status retain_session_create(const retain_model* model,
                                    const retain_session_options* options,
                                    retain_session** session) {
  return guard(__func__, [&] {
    retain_session*& made = result(session, "session");
    const retain_session_options given = read(options, "options");
    retain::SessionOptions chosen = {.stream = to_inner_stream_options(given.stream)};
    if (given.system != nullptr) chosen.system = given.system;
    if (given.draft != nullptr) chosen.draft = *given.draft;
    Session fresh(handle(model, "model").model, chosen);
    made = new retain_session{{}, std::move(fresh)};
  });
}

retain_status retain_session_fork(const retain_session* session, retain_session** fork) {
  return guard(__func__, [&] {
    retain_session*& made = result(fork, "fork");
    Session copy = handle(session, "session").session;
    made = new retain_session{{}, std::move(copy)};
  });
}

void retain_session_destroy(retain_session* session) { delete session; }

retain_status retain_session_generate(retain_session* session, retain_context* context,
                                      const char* prompt, size_t length,
                                      const retain_generate_options* options) {
  return guard(__func__, [&] {
    Session& ours = handle(session, "session").session;
    ours.generate(handle(context, "context").context, to_text(prompt, length, "prompt"),
                  to_generate_options(options));
  });
}

retain_status retain_session_reply(retain_session* session, retain_context* context,
                                   const char* message, size_t length,
                                   const retain_generate_options* options) {
  return guard(__func__, [&] {
    Session& ours = handle(session, "session").session;
    ours.reply(handle(context, "context").context, to_text(message, length, "message"),
               to_generate_options(options));
  });
}

retain_status retain_session_next(retain_session* session, retain_context* context,
                                  const char** text, size_t* length) {
  return guard(__func__, [&] {
    const char*& first = result(text, "text");
    std::string& piece = handle(session, "session").piece;
    retain::Context& resources = handle(context, "context").context;
    piece.clear();
    while (piece.empty() &&
           session->session.step(resources, [&](std::string_view shown) { piece = shown; })) {
    }
    if (!piece.empty()) first = piece.c_str();
    if (length != nullptr) *length = piece.size();
  });
}

retain_status retain_session_cancel(retain_session* session) {
  return guard(__func__, [&] { handle(session, "session").session.cancel(); });
}

retain_status retain_session_get_generation(const retain_session* session,
                                            retain_generation* generation) {
  return guard(__func__, [&] {
    const Session& ours = handle(session, "session").session;
    const retain::Generation& last = ours.generation();
    write({0, ours.stream().position(), last.tokens_read, last.tokens_written,
           static_cast<std::int64_t>(last.ending), last.sampling.seed},
          generation, "generation");
  });
}

retain_status retain_session_undo(retain_session* session, int64_t count) {
  return guard(__func__, [&] { handle(session, "session").session.undo(count); });
}

retain_status retain_session_reset(retain_session* session) {
  return guard(__func__, [&] { handle(session, "session").session.reset(); });
}

retain_status retain_session_save(const retain_session* session, const char* path) {
  return guard(__func__, [&] {
    const Session& ours = handle(session, "session").session;
    with_path(path, [&](const auto& target) { ours.save(target); });
  });
}

retain_status retain_session_save_buffer(const retain_session* session, void* bytes,
                                         size_t capacity, size_t* size) {
  return guard(__func__, [&] {
    fill_bytes(handle(session, "session").session.save(), bytes, capacity, size);
  });
}

retain_status retain_session_load(retain_session* session, const char* path) {
  return guard(__func__, [&] {
    Session& ours = handle(session, "session").session;
    with_path(path, [&](const auto& source) { ours.load(source); });
  });
}

retain_status retain_session_load_buffer(retain_session* session, const void* bytes, size_t size) {
  return guard(__func__, [&] {
    Session& ours = handle(session, "session").session;
    with_bytes(bytes, size, [&](auto source) { ours.load(source); });
  });
}
