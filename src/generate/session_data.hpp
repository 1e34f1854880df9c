#pragma once

#include <optional>
#include <utility>

#include "base/fail.hpp"
#include "generate/conversation.hpp"
#include "generate/guesser.hpp"
#include "generate/text_reader.hpp"
#include "generate/writer.hpp"
#include "retain/session.hpp"
#include "runtime/lookahead.hpp"

namespace retain::detail {

constexpr const char* kNoConversation =
    "this is a plain text, which goes on as in 'retain generate', and not a conversation";

constexpr Index kMostDraft = 32;

/// The part of a session that a fork copies.
struct SessionState {
  SessionState(Model of_model, SessionOptions chosen, bool converses)
      : model(std::move(of_model)),
        options(std::move(chosen)),
        stream(model, options.stream),
        writer(model) {
    require(options.feed >= 1, "feed must be at least 1, not ", options.feed);
    require(options.draft >= 0 && options.draft <= kMostDraft, "draft must be from 0 to ",
            kMostDraft, ", not ", options.draft);
    if (converses) {
      stream = conversation.emplace(model, options.system).make_stream(model, options.stream);
    }
    Lookahead::allow(stream, options.draft);
  }

  /// Ends a conversation's reply where it stands, if one is open.
  void close_reply() {
    if (!conversation || !conversation->is_replying()) return;
    if (is_writing) generation.ending = Ending::cancelled;
    is_writing = false;
    conversation->close_reply(stream);
    writer.start_after({});
  }

  StreamExtras extras() const {
    StreamExtras all = writer.extras();
    if (conversation) conversation->write_notes(all.notes);
    return all;
  }

  Model model;  ///< As it was given. The stream's may have the mask of a loaded state.
  SessionOptions options;
  Stream stream;
  Writer writer;
  std::optional<Conversation> conversation = {};
  Guesser guesser;

  Generation generation = {};
  bool is_writing = false;
  bool is_cancelled = false;
  bool pauses = false;
  Index max_tokens = 0;
};

/// The inside of a Session.
struct SessionData : SessionState {
  explicit SessionData(SessionState state) : SessionState(std::move(state)) {}

  static SessionData& of(const Session& session) {
    require(session.data_ != nullptr, "the session has been moved from");
    return *session.data_;
  }
  /// The same, for what cannot be done between the parts of a text.
  static SessionData& at_rest(const Session& session) {
    require(!of(session).reader, "the last part of a text has yet to come");
    return of(session);
  }

  std::optional<TextReader> reader;  ///< Between the parts of a text.
  bool has_logits = false;           ///< Whether the lookahead has the row of its next token.
  DrawScratch scratch;
  Lookahead lookahead;
};

}  // namespace retain::detail
