#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "retain/model.hpp"
#include "retain/retention.hpp"

namespace retain {

namespace detail {
struct StreamData;
}

struct StreamOptions {
  Form form = Form::chunkwise;
  Index undo = 0;  ///< How many tokens can be taken back, at the price that StateOptions gives.
  /// The most tokens that a stream which grows will take. 0 means as many as fill 1 GiB with keys
  /// and values, or a quarter of the machine's or the GPU's memory if that is less. It does not
  /// bind a stream that stops growing by then.
  Index token_limit = 0;
  /// How many of the first tokens stay in sight beside a window, as in AttentionOptions. By default
  /// 4 in layers that were trained without a window, and none in the others. A number applies to
  /// the windows that are not the model's own or, if all are, to those. Above 0 it needs a window.
  std::optional<Index> keep = {};
};

/// The first `keep` tokens and the last `window`.
struct Sight {
  Index keep = 0;
  Index window = 0;

  bool operator==(const Sight&) const = default;
};

class Stream;

/// One stream's share of a batch: tokens or vectors, any number of them.
struct StreamItem {
  Stream* stream = nullptr;
  std::span<const Token> tokens = {};
  /// [count, width], finite. Each takes the place of a token's row of the embedding. For a model
  /// of frames they are its frames, [count, input_dim].
  std::span<const float> vectors = {};
};

/// Which tokens or vectors of a batch get a row of output.
enum class OutputRows {
  /// One row for each item: after the last that its stream has taken, in this call or before. If
  /// there has been none, it is that of a hidden state of zeros.
  last,
  every,  ///< One row after each, item after item.
};

/// Where the results of a batch go. What is left empty is not computed.
struct StreamOutputs {
  OutputRows rows = OutputRows::last;
  std::span<float> logits = {};  ///< [rows, vocabulary], or from frames [rows, output_dim]
  std::span<float> hidden = {};  ///< [rows, width]: what the head reads, after the final norm.
};

/// One sequence going through a model. It keeps the model alive, and a copy is an independent fork.
/// One thread at a time may use it.
///
/// Its size is fixed however long it gets, unless a layer has softmax attention with the causal
/// mask. Then it grows, and a call that would pass `token_limit()` throws Error and changes
/// nothing. If the model has a trained length and was given no mask, it grows only to that length,
/// and goes on for ever with kept tokens and a window that together are as long.
///
/// In the chunkwise and recurrent forms, no bit of a result depends on how the input was cut into
/// calls. In no form does one depend on the threads, or on the other streams of a batch.
class RETAIN_API Stream {
 public:
  /// The weights are read once for up to so many tokens, which bounds the activations. They are
  /// whole chunks, and whole tiles of the matrix product.
  static constexpr Index kTokensPerPass = 192;

  explicit Stream(const Model& model, const StreamOptions& options = {});
  Stream(const Stream&);
  Stream(Stream&&) noexcept;
  Stream& operator=(const Stream&);  ///< Allocates nothing between forks of one size.
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  /// These two are as they were given, but for a mask and kept tokens that `load_state` took up.
  const Model& model() const;
  const StreamOptions& options() const;
  /// What the layers see that were trained to see every token, but have a window here. Nothing if
  /// there are none. They drop no token before the position keep + window.
  std::optional<Sight> sight() const;

  /// Grows the context to what any call needs, a batch too; after that, none allocates on the CPU.
  /// Otherwise the context grows as calls require.
  void reserve(Context& context) const;
  /// Makes a stream that grows large enough for `tokens` in all, so that it does not allocate
  /// before then. Otherwise there is nothing to do. Without a token limit, any number will do.
  void reserve_tokens(Index tokens);

  /// Takes any number of tokens, none too, and returns the logits for the one that follows:
  /// [vocabulary], valid until the next call, and empty if the stream is at its start.
  std::span<const float> feed(Context& context, std::span<const Token> tokens);
  /// The same, writing the logits after every token to `logits`, [tokens, vocabulary].
  void feed(Context& context, std::span<const Token> tokens, std::span<float> logits);

  /// Takes vectors, [count, width], and returns the hidden state after the last: [width], valid
  /// until the next call, and empty if the stream is at its start. No logits are computed.
  std::span<const float> feed_vectors(Context& context, std::span<const float> vectors);

  /// For a model of frames: takes any number, [count, input_dim], and writes the output for each,
  /// [count, output_dim]. A frame that holds NaN or infinity, or could overflow the state, is
  /// refused with its whole call. The two may start at one address if output_dim ≤ input_dim, and
  /// must not overlap otherwise.
  void predict(Context& context, std::span<const float> frames, std::span<float> outputs);

  /// Advances distinct streams of one Model and one form, each by its own input and from its own
  /// position and with its own kept tokens. Tokens share a pass
  /// whichever streams they belong to. If any item is refused, no stream changes.
  static void feed_batch(Context& context, std::span<const StreamItem> batch,
                         const StreamOutputs& outputs = {});

  /// How many tokens `undo` can take back now: each token adds one, up to StreamOptions::undo.
  Index undoable() const;
  /// Takes back the last tokens or vectors, to the bit. Throws Error if they are more than
  /// `undoable()`.
  void undo(Index tokens);
  /// Goes back to before the first token.
  void reset();

  /// How many tokens and vectors it has taken.
  std::uint64_t position() const;
  /// The memory that holds all it remembers, which changes only in a stream that grows.
  std::size_t bytes() const;
  /// The most tokens that a stream which grows will take. Nothing if it can run for ever.
  std::optional<Index> token_limit() const;

 private:
  friend struct detail::StreamData;
  std::unique_ptr<detail::StreamData> data_;
};

}  // namespace retain
