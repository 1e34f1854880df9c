#include "retain/stream.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/shortages.hpp"
#include "ops/attention/prepared_attention.hpp"
#include "ops/retention/schedule.hpp"
#include "ops/retention/state.hpp"
#include "runtime/batch_run.hpp"
#include "runtime/growth.hpp"
#include "runtime/stream_data.hpp"

namespace retain {

using detail::StreamData;

namespace detail {
namespace {

StreamOptions validated(const Model& model, const StreamOptions& options) {
  validate_form(options.form);
  require(options.undo >= 0 && options.undo <= kMostUndo, "undo must be from 0 to ", kMostUndo,
          ", not ", options.undo);
  require(options.token_limit >= 0, "token_limit must not be negative, but is ",
          options.token_limit);
  StreamMasks(data_of(model), options.keep).validate();
  return options;
}

}  // namespace

Index rows_per_pass(Context& context) {
  const Index limit = Workers::of(context).block_limit();
  return limit > 0 ? std::min(limit, Stream::kTokensPerPass) : Stream::kTokensPerPass;
}

StreamData::StreamData(Model of_model, const StreamOptions& chosen)
    : model(std::move(of_model)),
      options(validated(model, chosen)),
      given_model(model),
      given_keep(options.keep),
      growth(plan_growth(StreamMasks(data_of(model), options.keep), options.token_limit)),
      memory(StreamMasks(data_of(model), options.keep), options.undo),
      hidden(*data_of(model).placement, options.undo + 1, model.info().width),
      logits(model.info().vocabulary) {}

void StreamData::make_room(std::uint64_t tokens, bool spare) {
  constexpr const char* kInLess =
      "use a window or blocks, as with --mask window --block N and perhaps --keep K";
  const auto& [token_limit, most_capacity] = growth;
  if (token_limit && std::cmp_greater(tokens, *token_limit)) {
    throw TokenLimit(concat("the stream would have ", tokens, " tokens, but its token limit is ",
                            *token_limit, ", since causal attention keeps them all; raise the ",
                            "limit with --token-limit, or ", kInLess));
  }
  const auto needed = static_cast<Index>(std::min<std::uint64_t>(tokens, most_capacity));
  if (needed <= capacity) return;
  const Index more = capacity / 16 + std::clamp(capacity, cpu::kTile, cpu::kRunTiles * cpu::kTile);
  const Index ample = std::min(capacity + more, most_capacity);
  const Index room = std::max(needed, spare ? ample : 0);
  const bool is_for_ever = !token_limit && room == most_capacity;
  try {
    memory.reserve(is_for_ever ? kMostCachedTokens : room);
  } catch (const std::bad_alloc&) {
    fail("there is no memory for the keys and values of ", room, " tokens; ", kInLess);
  } catch (const NoDeviceMemory&) {
    throw NoDeviceMemory(concat("cuda: the GPU is out of memory for the keys and values of ", room,
                                " tokens; ", kInLess));
  }
  capacity = room;
}

void StreamData::allow_guesses(Index most) {
  most_ahead = std::min(most, kMostUndo - options.undo);
  if (most_ahead == 0) return;
  hidden = {*data_of(model).placement, options.undo + most_ahead + 1, model.info().width};
  // With no undo of its own it borrows some, and so pays only while it guesses.
  if (options.undo == 0) return;
  memory = StreamMemory(StreamMasks(data_of(model), options.keep), options.undo + most_ahead);
}

void StreamData::drop_guesses() {
  if (ahead > 0) memory.undo(std::exchange(ahead, 0));
}

StreamData& StreamData::of(const Stream& stream) {
  require(stream.data_ != nullptr, "the stream has been moved from");
  return *stream.data_;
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
      data_->most_ahead == source.most_ahead && data_->capacity == source.capacity &&
      bytes() == other.bytes() &&
      &detail::data_of(data_->model) == &detail::data_of(source.model) &&
      // A GPU's memory may well run out, and must not do so halfway.
      (source.model.backend() == Backend::cpu || data_->memory.has_sizes_of(source.memory))) {
    *data_ = source;
  } else {
    *this = Stream(other);
  }
  return *this;
}

const Model& Stream::model() const { return StreamData::of(*this).model; }

const StreamOptions& Stream::options() const { return StreamData::of(*this).options; }

std::optional<Sight> Stream::sight() const {
  return detail::StreamMasks(detail::data_of(model()), options().keep).sight();
}

void Stream::reserve(Context& context) const {
  detail::reserve_passes(context, detail::data_of(model()));
}

void Stream::reserve_tokens(Index tokens) {
  detail::require(tokens >= 0, "cannot reserve ", tokens, " tokens");
  StreamData::of(*this).make_room(tokens);
}

std::span<const float> Stream::feed(Context& context, std::span<const Token> tokens) {
  detail::for_text(model());
  detail::AlignedFloats& logits = StreamData::of(*this).logits;
  const StreamItem item = {.stream = this, .tokens = tokens};
  feed_batch(context, {&item, 1}, {.logits = logits});
  return position() > 0 ? logits : std::span<const float>();
}

void Stream::feed(Context& context, std::span<const Token> tokens, std::span<float> logits) {
  detail::for_text(model());
  detail::require(tokens.empty() || !logits.empty(), "logits is empty, but must be [",
                  tokens.size(), ", ", model().info().vocabulary, "]");
  const StreamItem item = {.stream = this, .tokens = tokens};
  feed_batch(context, {&item, 1}, {.rows = OutputRows::every, .logits = logits});
}

std::span<const float> Stream::feed_vectors(Context& context, std::span<const float> vectors) {
  const StreamItem item = {.stream = this, .vectors = vectors};
  feed_batch(context, {&item, 1});
  return position() > 0 ? data_->hidden.show(position()) : std::span<const float>();
}

void Stream::predict(Context& context, std::span<const float> frames, std::span<float> outputs) {
  const ModelInfo& info = detail::for_frames(model()).info();
  const Index count = std::ssize(frames) / info.input_dim;
  detail::require(std::ssize(frames) == count * info.input_dim &&
                      std::ssize(outputs) == count * info.output_dim,
                  "frames holds ", frames.size(), " numbers and outputs has room for ",
                  outputs.size(), ", but they must be [count, ", info.input_dim, "] and [count, ",
                  info.output_dim, "]");
  const StreamItem item = {.stream = this, .vectors = frames};
  feed_batch(context, {&item, 1}, {.rows = OutputRows::every, .logits = outputs});
}

Index Stream::undoable() const { return StreamData::of(*this).undoable; }

void Stream::undo(Index tokens) {
  detail::require(tokens >= 0 && tokens <= undoable(), "cannot undo ", tokens, " tokens: only ",
                  undoable(), " can be taken back");
  // The ring of hidden states only follows the position.
  data_->memory.undo(tokens + std::exchange(data_->ahead, 0));
  data_->undoable -= tokens;
}

void Stream::reset() {
  StreamData& data = StreamData::of(*this);
  data.memory.reset();
  data.undoable = data.ahead = 0;
  data.hidden.clear(0);
}

std::uint64_t Stream::position() const { return StreamData::of(*this).position(); }

std::size_t Stream::bytes() const {
  const StreamData& data = StreamData::of(*this);
  return (data.options.undo + 1) * model().info().width * sizeof(float) + data.memory.bytes();
}

std::optional<Index> Stream::token_limit() const {
  return StreamData::of(*this).growth.token_limit;
}

}  // namespace retain
