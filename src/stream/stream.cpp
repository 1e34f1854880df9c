#include "retain/stream.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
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
      growth(growth_per_token(description_of(model))),
      logits(model.info().vocabulary) {
  validate_form(options.form);
  require(options.undo >= 0 && options.undo <= kMostUndo, "undo must be from 0 to ", kMostUndo,
          ", not ", options.undo);
  require(options.token_limit >= 0, "token_limit must not be negative, but is ",
          options.token_limit);
  if (growth > 0 && options.token_limit == 0) options.token_limit = default_token_limit(growth);
  // Now, so that a long run is not stopped short of the limit that it was promised.
  require_memory_for_caches(description_of(model), options.token_limit);
  layers.reserve(model.info().layers);
  for (const Layer& layer : description_of(model).layers) layers.emplace_back(layer, options.undo);
  hidden.resize((options.undo + 1) * model.info().width);
}

void StreamData::make_room(std::uint64_t tokens, bool spare) {
  if (growth == 0 || std::cmp_less_equal(tokens, capacity)) return;
  require(std::cmp_less_equal(tokens, options.token_limit), "the stream would have ", tokens,
          " tokens, but its token limit is ", options.token_limit,
          ", since causal attention keeps them all; raise the limit, or use a window or blocks");
  const Index ample = std::min(capacity + capacity / 2 + cpu::kTile, options.token_limit);
  const Index room = std::max(static_cast<Index>(tokens), spare ? ample : 0);
  try {
    for (LayerState& layer : layers) layer.reserve(room);
  } catch (const std::bad_alloc&) {
    fail("there is no memory for the keys and values of ", room, " tokens; use a window or blocks");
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
  const detail::Architecture& architecture = detail::description_of(model()).architecture;
  for (Index layer = 0; layer < architecture.info.layers; ++layer) {
    const std::optional<detail::Softmax>& softmax = architecture.mixer(layer).softmax;
    if (softmax && softmax->keep > 0) return Sight{0, softmax->block};
  }
  return std::nullopt;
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

std::optional<Index> Stream::token_limit() const {
  const StreamData& data = StreamData::of(*this);
  return data.growth > 0 ? std::optional(data.options.token_limit) : std::nullopt;
}

}  // namespace retain
