#include "runtime/lookahead.hpp"

#include <algorithm>
#include <new>

#include "runtime/stream_data.hpp"

namespace retain::detail {
namespace {

/// Being ready for guesses slows plain steps a little, and getting ready again costs about a step.
constexpr Index kPassesBeforeRest = 64;

}  // namespace

void Lookahead::allow(Stream& stream, Index most) {
  // The parallel form's bits show how its tokens were cut.
  if (stream.options().form != Form::parallel) StreamData::of(stream).allow_guesses(most);
}

Index Lookahead::room_in(const Stream& stream) {
  const StreamData& data = StreamData::of(stream);
  const auto& [token_limit, most_capacity] = data.growth;
  if (!token_limit && data.capacity == most_capacity) return data.most_ahead;
  // No stream grows for the sake of a guess.
  return std::min(data.most_ahead, data.capacity - static_cast<Index>(data.position()) - 1);
}

bool Lookahead::confirm(Stream& stream, Token token) {
  StreamData& data = StreamData::of(stream);
  // A fork has its original's guesses in its layers, but not their logits.
  if (data.ahead == 0 || tokens_.empty() || *(tokens_.end() - data.ahead) != token) return false;
  --data.ahead;
  data.undoable = std::min(data.undoable + 1, data.options.undo);
  show_logits(data);
  return true;
}

void Lookahead::feed(Context& context, Stream& stream, std::span<const Token> tokens) {
  if (tokens.size() > 1) {
    try {
      return run_ahead(context, stream, tokens);
    } catch (const std::bad_alloc&) {
      tokens_.clear();  // The token alone needs no more memory.
    }
  }
  stream.feed(context, tokens.first(1));
  if (++passes_since_ == kPassesBeforeRest) rest(stream);
}

void Lookahead::rest(Stream& stream) {
  StreamData& data = StreamData::of(stream);
  if (data.ahead > 0) return;
  *this = {};
  try {
    data.memory.lend_undo(0);
  } catch (const std::bad_alloc&) {
    return;  // A convolution keeps its longer tail.
  }
}

void Lookahead::run_ahead(Context& context, Stream& stream, std::span<const Token> tokens) {
  StreamData& data = StreamData::of(stream);
  data.drop_guesses();
  tokens_.assign(tokens.begin(), tokens.end());
  const std::size_t floats = tokens.size() * data.logits.size();
  if (floats > logits_.size()) logits_.resize(floats);
  if (data.options.undo == 0) data.memory.lend_undo(data.most_ahead);

  const Index undoable = std::min(data.undoable + 1, data.options.undo);
  stream.feed(context, tokens, std::span(logits_).first(floats));
  data.ahead = std::ssize(tokens) - 1;
  data.undoable = undoable;
  passes_since_ = 0;
  show_logits(data);
}

void Lookahead::show_logits(StreamData& stream) const {
  const Index row = std::ssize(tokens_) - 1 - stream.ahead;
  std::copy_n(&logits_[row * stream.logits.size()], stream.logits.size(), stream.logits.begin());
}

}  // namespace retain::detail
