#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "retain/model.hpp"
#include "retain/retention.hpp"

namespace retain {

namespace detail {
struct LayerState;
}

struct StreamOptions {
  Form form = Form::chunkwise;
};

/// One sequence going through a model, in a fixed size however long it gets. It keeps the model
/// alive, and a copy is an independent fork. One thread at a time may use it.
class Stream {
 public:
  explicit Stream(const Model& model, const StreamOptions& options = {});
  Stream(const Stream&);
  Stream(Stream&&) noexcept;
  Stream& operator=(const Stream&);
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  /// Grows the context to what any call needs; after that, none allocates. Otherwise the context
  /// grows as calls require.
  void reserve(Context& context) const;

  /// Takes any number of tokens, and returns the logits for the one that follows: [vocabulary],
  /// valid until the stream next changes, and empty if it has never had a token. In the chunkwise
  /// form their bits do not depend on how the tokens were cut into calls.
  std::span<const float> feed(Context& context, std::span<const Token> tokens);

  /// The same, writing the logits after every token to `logits`, [tokens, vocabulary].
  void feed(Context& context, std::span<const Token> tokens, std::span<float> logits);

  /// Goes back to before the first token.
  void reset();

  /// How many tokens it has taken.
  std::uint64_t position() const;
  /// The memory that holds all it remembers, which never changes.
  std::size_t state_bytes() const;

 private:
  void advance(Context& context, std::span<const Token> tokens, float* all_logits);

  std::shared_ptr<const detail::Description> description_;
  StreamOptions options_;
  std::vector<detail::LayerState> states_;
  std::vector<float> logits_;
};

}  // namespace retain
