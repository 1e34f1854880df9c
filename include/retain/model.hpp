#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "retain/retention.hpp"

namespace retain {

namespace detail {
struct Description;
}

struct ModelInfo {
  std::string dialect = {};  ///< Whose conventions the checkpoint follows: "retain" or "fla".
  Index vocabulary = 0;
  Index width = 0;
  Index layers = 0;
  Index parameters = 0;
  std::optional<Token> begin_token = {};
  std::vector<Token> end_tokens = {};
};

/// A language model's weights, mapped from its files. It is immutable and cheap to copy, and any
/// number of streams and threads may share it.
class Model {
 public:
  /// From a Hugging Face directory. Throws Error if the checkpoint holds anything that would not be
  /// computed as its authors meant. The files must not be changed in place while the model lives.
  static Model load(const std::filesystem::path& path);

  const ModelInfo& info() const;
  /// The heads and tables of one layer. Throws Error if there is no such layer.
  const Spec& spec(Index layer) const;

 private:
  friend class Stream;
  explicit Model(std::shared_ptr<const detail::Description> description);

  std::shared_ptr<const detail::Description> description_;
};

struct StreamOptions {
  Form form = Form::chunkwise;
};

/// One sequence going through a model, in a fixed size however long it gets. It keeps the model
/// alive, and a copy is an independent fork. One thread at a time may use it.
class Stream {
 public:
  explicit Stream(const Model& model, const StreamOptions& options = {});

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
  std::vector<State> states_;
  std::vector<float> logits_;
};

}  // namespace retain
