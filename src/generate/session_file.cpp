// A session in a state file: its stream, and the rest as that stream's extras.
#include "generate/saved_extras.hpp"
#include "generate/session_data.hpp"
#include "retain/state_file.hpp"

namespace retain {

using detail::Conversation;
using detail::require;
using detail::SessionData;
using detail::SessionState;

namespace {

/// `write` takes the stream and its extras.
template <class Write>
auto save_with(const SessionState& state, const Write& write) {
  if (state.conversation && state.conversation->is_replying()) {
    SessionState closed = state;
    closed.close_reply();
    return write(closed.stream, closed.extras());
  }
  return write(state.stream, state.extras());
}

template <class Source>
SessionState loaded_from(const Source& source, const SessionState& old) {
  // The notes come first, since they tell what kind of stream is needed.
  const detail::StateReader file(source);
  const bool converses = Conversation::is_in(detail::read_extras(file).notes);
  const std::optional<std::string>& system = old.options.system;
  SessionState state(old.model, old.options, false);
  if (converses) {
    state.stream = Stream(state.model, Conversation::with_undo(state.model, state.options.stream));
    detail::Lookahead::allow(state.stream, state.options.draft);
  }
  StreamExtras extras = load_state(state.stream, source);
  try {
    if (converses) {
      const Conversation& resumed = state.conversation.emplace(state.stream, extras.notes);
      require(!system || resumed.system() == system,
              "its conversation has another system prompt; give none to go on with that");
    } else if (system) {
      require(state.stream.position() == 0, detail::kNoConversation);
      state = SessionState(old.model, old.options, true);
    }
    state.writer = detail::Writer(state.model, std::move(extras));
  } catch (const Error& error) {
    detail::fail(file.file().path.native(), ": ", error.what());
  }
  return state;
}

}  // namespace

void Session::save(const std::filesystem::path& path) const {
  save_with(SessionData::at_rest(*this), [&](const Stream& stream, const StreamExtras& extras) {
    save_state(stream, path, extras);
  });
}

std::vector<std::byte> Session::save() const {
  return save_with(
      SessionData::at_rest(*this),
      [](const Stream& stream, const StreamExtras& extras) { return save_state(stream, extras); });
}

void Session::load(const std::filesystem::path& path) {
  data_ = std::make_unique<SessionData>(loaded_from(path, SessionData::of(*this)));
}

void Session::load(std::span<const std::byte> bytes) {
  data_ = std::make_unique<SessionData>(loaded_from(bytes, SessionData::of(*this)));
}

}  // namespace retain
