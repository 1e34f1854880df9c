// Text in, text out. The command and every binding generate through this, so the same seed and
// options give the same text in all of them, and each goes on from the others' files.
//
//     retain::Session session(model, {.system = "Answer briefly."});
//     for (auto piece : session.reply(context, "What is retention?")) std::cout << piece;
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "retain/chat.hpp"
#include "retain/sampler.hpp"
#include "retain/stream.hpp"

namespace retain {

namespace detail {
struct SessionData;
}

struct SessionOptions {
  /// The system prompt of a conversation. Without one, the model's template may write its own.
  std::optional<std::string> system = {};
  /// In a conversation, `keep` is by default the length of the system prompt.
  StreamOptions stream = {};
  Index feed = 192;  ///< The most tokens of a conversation that one step reads.
  /// The most tokens, up to 32, to guess from earlier text and verify in one pass through the
  /// model. That speeds up text which repeats, and changes no result. 0 turns it off.
  Index draft = 8;
};

/// They hold for one call. What is left empty is as in the state that was loaded, if there was one;
/// or else as ModelInfo::sampling has it; or else a temperature of 0.8, a new seed, and no more.
struct GenerateOptions {
  static constexpr Index kNoLimit = -1;
  static constexpr Index kTextTokens = 200;
  static constexpr Index kReplyTokens = 2048;

  /// By default kTextTokens for `generate`, and kReplyTokens for `reply`.
  std::optional<Index> max_tokens = {};
  Sampling sampling = {};
  /// The text ends at any of these, which is left out.
  std::optional<std::vector<std::string>> stop = {};
  /// For `generate`: the text will go on in a later call or from a saved file, so what may be the
  /// start of a stop string stays held back after the last token.
  bool pause = false;
};

enum class Ending {
  none,       ///< There is more to write.
  stop,       ///< At the model's end token, or at a stop string.
  length,     ///< After `max_tokens`.
  cancelled,  ///< By Session::cancel.
};

/// "stop", "length" or "cancelled". Empty while there is more to write.
RETAIN_API std::string_view name_of(Ending ending);

/// How far the last `generate` or `reply` has got.
struct Generation {
  Index tokens_read = 0;  ///< Of the prompt. Those that earlier turns have read do not count.
  Index tokens_written = 0;
  Ending ending = Ending::none;
  SamplerOptions sampling = {};  ///< With every default filled in.
  Index tokens_guessed = 0;      ///< Those written that needed no pass of their own.
};

class Session;

/// One session's share of a batch, as in StreamItem.
struct SessionItem {
  Session* session = nullptr;
  std::span<const Token> tokens = {};
  std::span<const float> vectors = {};
};

/// The text that a session writes, for a range-based `for`. Each piece is whole characters, and is
/// computed when it is asked for. The session and the context must outlive this.
class RETAIN_API Pieces {
 public:
  struct Iterator {
    using value_type = std::string_view;
    using difference_type = std::ptrdiff_t;

    std::string_view operator*() const { return pieces->piece_; }
    Iterator& operator++() { return *this = pieces->begin(); }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return pieces->piece_.empty(); }

    Pieces* pieces;
  };

  Pieces(Session& session, Context& context) : session_(&session), context_(&context) {}

  /// Computes the next piece.
  Iterator begin();
  static std::default_sentinel_t end() { return {}; }
  /// All the rest, as one text.
  std::string text();

 private:
  Session* session_;
  Context* context_;
  std::string piece_;
};

/// A stream with all that text needs: the begin token, a sampler, stop strings, and the text that
/// is held back. It holds either one text, which `generate` continues, or a conversation, which
/// `reply` continues. A call that throws loses nothing.
///
/// A copy is an independent fork. One thread at a time may use it.
class RETAIN_API Session {
 public:
  explicit Session(const Model& model, const SessionOptions& options = {});
  Session(const Session&);
  Session(Session&&) noexcept;
  Session& operator=(const Session&);
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// Adds `prompt` to the text now, and returns what the model writes after it.
  Pieces generate(Context& context, std::string_view prompt, const GenerateOptions& options = {});
  /// The same for ids, which are taken as they are, with no begin token.
  Pieces generate(Context& context, std::span<const Token> prompt,
                  const GenerateOptions& options = {});
  /// Adds a user's message to the conversation, and returns the model's answer. The message stays
  /// text, whatever special tokens it spells. An answer that is left unfinished counts as far as it
  /// has got.
  Pieces reply(Context& context, std::string_view message, const GenerateOptions& options = {});

  /// What Pieces is made of. Takes one bounded step, and gives `show` any text that comes of it
  /// before the model spends time on the new token. Returns false if there was nothing left to do.
  /// If it throws, the next step gives that text again.
  bool step(Context& context, const std::function<void(std::string_view)>& show);
  /// The next step is the last, and writes no token.
  void cancel();
  /// Text that could not be shown. It is saved, and is the first that `generate` writes next.
  void put_back(std::string_view text);

  /// The tokens that add `text`, which must then be fed. At the start, the model's begin token
  /// comes first, once. A long text may come in parts, cut anywhere; until its last, the session
  /// can only encode and feed. Half a character at its end waits for the next text.
  std::vector<Token> encode(std::string_view text, bool is_last = true);
  /// Adds tokens to the text, as Stream::feed_batch does.
  void feed(Context& context, std::span<const Token> tokens, const StreamOutputs& outputs = {});
  static void feed_batch(Context& context, std::span<const SessionItem> batch,
                         const StreamOutputs& outputs = {});
  /// Takes back the last tokens of a text, and what was held back with them.
  void undo(Index tokens);
  /// Goes back to how it was made.
  void reset();

  /// As save_state, with the options of the last call. A file replaces an earlier one only once it
  /// is complete.
  void save(const std::filesystem::path& path) const;
  std::vector<std::byte> save() const;
  /// From any saved stream of the same model. Throws Error if it has another system prompt than
  /// one that was given.
  void load(const std::filesystem::path& path);
  void load(std::span<const std::byte> bytes);

  const Stream& stream() const;
  const Generation& generation() const;
  /// The system prompt and the latest messages. The oldest are let go once they are out of sight.
  std::span<const Message> messages() const;
  /// Whether the text ends in something other than white space.
  bool is_in_word() const;
  /// The start of a character, at the end of the text, that waits for its rest.
  std::string_view half_character() const;

 private:
  friend struct detail::SessionData;
  std::unique_ptr<detail::SessionData> data_;
};

}  // namespace retain
