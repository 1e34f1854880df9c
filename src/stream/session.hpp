// A stream as Python and JavaScript have it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "stream/generator.hpp"

namespace retain::detail {

/// A stream, and what generating from it leaves behind: the sampler, and text that is held back.
/// Saved together they are the state file of `retain generate`. A call that throws changes neither.
class Session {
 public:
  Session(const Model& model, const StreamOptions& options) : stream_(model, options) {}
  Session(const Session& other) : stream_(other.stream_), extras_(other.extras()) {}
  Session& operator=(const Session&) = delete;

  /// Feed it only through `feed_batch`.
  Stream& stream() { return stream_; }
  /// Each item of `batch` names the stream of its session.
  static void feed_batch(Context& context, std::span<Session* const> sessions,
                         std::span<const StreamItem> batch, const StreamOutputs& outputs);
  void undo(Index tokens);
  void reset();

  StreamExtras extras() const { return generator_ ? generator_->extras() : extras_; }
  /// Those that came with a state that has been loaded into the stream.
  void replace_extras(StreamExtras extras);

  /// Takes the tokens that come `before_text` if it is at its start, and then the prompt.
  void start(Context& context, const Tokenizer& tokenizer, const SamplerOptions& options,
             std::vector<std::string> stops, std::span<const Token> before_text,
             std::span<const Token> prompt);
  /// Goes on under the options of the last `start`, even if the stream has been fed since.
  Generator::Step next(Context& context, const Tokenizer& tokenizer);
  /// What was held back as the possible start of a stop string.
  std::string release(const Tokenizer& tokenizer) { return generator(tokenizer).release(); }

 private:
  Generator& generator(const Tokenizer& tokenizer);

  Stream stream_;
  StreamExtras extras_;  ///< Out of date while there is a generator.
  std::optional<Generator> generator_;
};

/// A whole text, as TextDecoder gives it.
std::string decode(const Tokenizer& tokenizer, std::span<const Token> tokens);

}  // namespace retain::detail
