#include <algorithm>

#include "core/fail.hpp"
#include "model/forward.hpp"
#include "retain/stream.hpp"

namespace retain {
namespace {

/// Long prompts go through in pieces, which bounds the activations. Whole chunks, and whole tiles
/// of the matrix product.
constexpr Index kPieceTokens = 192;

}  // namespace

Stream::Stream(const Model& model, const StreamOptions& options)
    : description_(model.description_),
      options_(options),
      states_(make_states(*description_)),
      logits_(model.info().vocabulary) {}

Stream::Stream(const Stream&) = default;
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(const Stream&) = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

void Stream::reserve(Context& context) const {
  const detail::ForwardPass largest(*description_, context, kPieceTokens, options_.form);
}

std::span<const float> Stream::feed(Context& context, std::span<const Token> tokens) {
  advance(context, tokens, nullptr);
  return position() > 0 ? logits_ : std::span<const float>();
}

void Stream::feed(Context& context, std::span<const Token> tokens, std::span<float> logits) {
  detail::require(logits.size() == tokens.size() * logits_.size(), "logits has room for ",
                  logits.size(), " numbers, but must be [", tokens.size(), ", ", logits_.size(),
                  "]");
  advance(context, tokens, logits.data());
}

void Stream::advance(Context& context, std::span<const Token> tokens, float* all_logits) {
  const Index count = std::ssize(tokens);
  const Index vocabulary = std::ssize(logits_);
  if (count == 0) return;
  for (const Token token : tokens) {
    detail::require(token >= 0 && token < vocabulary, "token ", token,
                    " is outside the model's vocabulary of ", vocabulary);
  }

  detail::ForwardPass pass(*description_, context, std::min(count, kPieceTokens), options_.form);
  detail::Activations x = {};
  for (Index first = 0; first < count; first += kPieceTokens) {
    const detail::Segment segment = {states_,
                                     tokens.subspan(first, std::min(kPieceTokens, count - first))};
    x = pass.run({&segment, 1});
    if (all_logits != nullptr) pass.predict(x, all_logits + first * vocabulary);
  }
  if (all_logits != nullptr) {
    std::copy_n(all_logits + (count - 1) * vocabulary, vocabulary, logits_.begin());
  } else {
    pass.predict(x.last_row(), logits_.data());
  }
}

void Stream::reset() {
  for (detail::LayerState& state : states_) state.retention.reset();
}

std::uint64_t Stream::position() const { return states_.front().retention.position(); }

std::size_t Stream::state_bytes() const {
  std::size_t bytes = 0;
  for (const detail::LayerState& state : states_) {
    bytes += state.retention.bytes() + state.history.bytes();
  }
  return bytes;
}

}  // namespace retain
