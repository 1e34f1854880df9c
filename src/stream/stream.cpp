#include "retain/stream.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/shortages.hpp"
#include "model/forward.hpp"
#include "ops/attention_plan.hpp"
#include "ops/schedule.hpp"
#include "ops/state.hpp"
#include "stream/growth.hpp"
#include "stream/stream_data.hpp"

namespace retain {

using detail::LayerState;
using detail::StreamData;

namespace detail {

StreamData::StreamData(Model of_model, const StreamOptions& chosen)
    : model(std::move(of_model)),
      options(chosen),
      given_model(model),
      given_keep(options.keep),
      logits(model.info().vocabulary) {
  validate_form(options.form);
  require(options.undo >= 0 && options.undo <= kMostUndo, "undo must be from 0 to ", kMostUndo,
          ", not ", options.undo);
  require(options.token_limit >= 0, "token_limit must not be negative, but is ",
          options.token_limit);
  const StreamMasks masks(description_of(model), options.keep);
  masks.validate();
  if (const Index growth = growth_per_token(masks.model()); growth > 0) {
    const Index limit = options.token_limit > 0 ? options.token_limit : default_token_limit(growth);
    const std::optional<Index> length = masks.causal_length();
    if (!length || limit < *length) token_limit = limit;
    most_capacity = token_limit ? limit : *length;
  }
  // Now, so that a long run is not stopped short of the limit that it was promised.
  require_memory_for_caches(masks, most_capacity);
  layers.reserve(model.info().layers);
  for (Index i = 0; i < model.info().layers; ++i) {
    layers.emplace_back(masks.model().layers[i], options.undo, masks.of(i));
  }
  hidden.resize((options.undo + 1) * model.info().width);
}

void StreamData::make_room(std::uint64_t tokens, bool spare) {
  constexpr const char* kInLess =
      "use a window or blocks, as with --mask window --block N and perhaps --keep K";
  if (token_limit && std::cmp_greater(tokens, *token_limit)) {
    throw TokenLimit(concat("the stream would have ", tokens, " tokens, but its token limit is ",
                            *token_limit, ", since causal attention keeps them all; raise the ",
                            "limit with --token-limit, or ", kInLess));
  }
  const auto needed = static_cast<Index>(std::min<std::uint64_t>(tokens, most_capacity));
  if (needed <= capacity) return;
  const Index ample = std::min(capacity + capacity / 2 + cpu::kTile, most_capacity);
  const Index room = std::max(needed, spare ? ample : 0);
  const bool is_for_ever = !token_limit && room == most_capacity;
  try {
    for (LayerState& layer : layers) layer.reserve(is_for_ever ? kMostCachedTokens : room);
  } catch (const std::bad_alloc&) {
    fail("there is no memory for the keys and values of ", room, " tokens; ", kInLess);
  }
  capacity = room;
}

StreamData& StreamData::of(const Stream& stream) {
  require(stream.data_ != nullptr, "the stream has been moved from");
  return *stream.data_;
}

std::span<float> StreamData::hidden_before(std::uint64_t position) {
  const Index width = model.info().width;
  return std::span(hidden).subspan(position % (options.undo + 1) * width, width);
}

}  // namespace detail

Stream::Stream(const Model& model, const StreamOptions& options)
    : data_(std::make_unique<StreamData>(model, options)) {}

Stream::Stream(const Stream& other) : data_(std::make_unique<StreamData>(StreamData::of(other))) {}
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

Stream& Stream::operator=(const Stream& other) {
  const StreamData& source = StreamData::of(other);
  if (data_ != nullptr && data_->options.undo == source.options.undo &&
      data_->capacity == source.capacity && bytes() == other.bytes() &&
      &detail::description_of(data_->model) == &detail::description_of(source.model)) {
    *data_ = source;
  } else {
    *this = Stream(other);
  }
  return *this;
}

const Model& Stream::model() const { return StreamData::of(*this).model; }

const StreamOptions& Stream::options() const { return StreamData::of(*this).options; }

std::optional<Sight> Stream::sight() const {
  return detail::StreamMasks(detail::description_of(model()), options().keep).sight();
}

void Stream::reserve(Context& context) const {
  const StreamData& data = StreamData::of(*this);
  const detail::ForwardPass largest(detail::description_of(data.model), context, detail::kPieceRows,
                                    data.options.form);
}

void Stream::reserve_tokens(Index tokens) {
  detail::require(tokens >= 0, "cannot reserve ", tokens, " tokens");
  StreamData::of(*this).make_room(tokens);
}

std::span<const float> Stream::feed(Context& context, std::span<const Token> tokens) {
  detail::AlignedFloats& logits = StreamData::of(*this).logits;
  const StreamItem item = {.stream = this, .tokens = tokens};
  feed_batch(context, {&item, 1}, {.logits = logits});
  return position() > 0 ? logits : std::span<const float>();
}

void Stream::feed(Context& context, std::span<const Token> tokens, std::span<float> logits) {
  detail::require(tokens.empty() || !logits.empty(), "logits is empty, but must be [",
                  tokens.size(), ", ", model().info().vocabulary, "]");
  const StreamItem item = {.stream = this, .tokens = tokens};
  feed_batch(context, {&item, 1}, {.rows = OutputRows::every, .logits = logits});
}

std::span<const float> Stream::feed_vectors(Context& context, std::span<const float> vectors) {
  const StreamItem item = {.stream = this, .vectors = vectors};
  feed_batch(context, {&item, 1});
  return position() > 0 ? data_->last_hidden() : std::span<const float>();
}

Index Stream::undoable() const { return StreamData::of(*this).undoable; }

void Stream::undo(Index tokens) {
  detail::require(tokens >= 0 && tokens <= undoable(), "cannot undo ", tokens, " tokens: only ",
                  undoable(), " can be taken back");
  // The ring of hidden states only follows the position.
  for (LayerState& layer : data_->layers) layer.undo(tokens);
  data_->undoable -= tokens;
}

void Stream::reset() {
  StreamData& data = StreamData::of(*this);
  for (LayerState& layer : data.layers) layer.reset();
  data.undoable = 0;
  std::ranges::fill(data.last_hidden(), 0.0F);
}

std::uint64_t Stream::position() const { return StreamData::of(*this).position(); }

std::size_t Stream::bytes() const {
  const StreamData& data = StreamData::of(*this);
  std::size_t bytes = data.hidden.size() * sizeof(float);
  for (const LayerState& layer : data.layers) bytes += layer.bytes();
  return bytes;
}

std::optional<Index> Stream::token_limit() const { return StreamData::of(*this).token_limit; }

}  // namespace retain
