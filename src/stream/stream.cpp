#include "retain/stream.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "model/forward.hpp"
#include "ops/schedule.hpp"
#include "stream/stream_data.hpp"

namespace retain {

using detail::LayerState;
using detail::StreamData;

namespace detail {

StreamData::StreamData(Model of_model, const StreamOptions& chosen)
    : model(std::move(of_model)), options(chosen), logits(model.info().vocabulary) {
  validate_form(options.form);
  layers.reserve(model.info().layers);
  for (const Layer& layer : description_of(model).layers) {
    State state(layer.mixer.retention, {.undo = options.undo});
    layers.push_back({std::move(state), make_history(layer, options.undo)});
  }
  hidden.resize((options.undo + 1) * model.info().width);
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
      &detail::description_of(data_->model) == &detail::description_of(source.model)) {
    *data_ = source;
  } else {
    *this = Stream(other);
  }
  return *this;
}

const Model& Stream::model() const { return StreamData::of(*this).model; }

void Stream::reserve(Context& context) const {
  const StreamData& data = StreamData::of(*this);
  const detail::ForwardPass largest(detail::description_of(data.model), context, detail::kPieceRows,
                                    data.options.form);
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

Index Stream::undoable() const { return StreamData::of(*this).layers.front().retention.undoable(); }

void Stream::undo(Index tokens) {
  // The layers can undo equally many, so the first refuses before any has changed. The rings of
  // hidden states and of convolution inputs only follow the position.
  for (LayerState& layer : StreamData::of(*this).layers) layer.retention.undo(tokens);
}

void Stream::reset() {
  StreamData& data = StreamData::of(*this);
  for (LayerState& layer : data.layers) layer.retention.reset();
  std::ranges::fill(data.last_hidden(), 0.0F);
}

std::uint64_t Stream::position() const { return StreamData::of(*this).position(); }

std::size_t Stream::state_bytes() const {
  const StreamData& data = StreamData::of(*this);
  std::size_t bytes = data.hidden.size() * sizeof(float);
  for (const LayerState& layer : data.layers) {
    bytes += layer.retention.bytes() + layer.history.bytes();
  }
  return bytes;
}

}  // namespace retain
