#include "ops/retention/undo_log.hpp"

#include <algorithm>
#include <cstring>

#include "ops/views.hpp"

namespace retain::detail {
namespace {

/// `to` has the type of `from`, and dense rows.
void copy_tokens(const View& from, const MutableView& to) {
  const Index size = size_of(from.dtype);
  const Index channels = from.extents.channels;
  for (Index head = 0; head < from.extents.heads; ++head) {
    const cpu::InputRows source = rows_of(from, head);
    const cpu::OutputRows target = rows_of(to, head);
    const Index run = source.channel_stride == size ? channels : 1;
    for (Index t = 0; t < from.extents.tokens; ++t) {
      for (Index c = 0; c < channels; c += run) {
        std::memcpy(target.data + t * target.token_stride + c * size,
                    source.data + t * source.token_stride + c * source.channel_stride, run * size);
      }
    }
  }
}

/// Moves items [dropped, used) to the front, where an item is `width` elements.
template <class T>
void drop_front(AlignedVector<T>& items, Index dropped, Index used, Index width = 1) {
  if (dropped == 0) return;
  std::copy(items.begin() + dropped * width, items.begin() + used * width, items.begin());
}

}  // namespace

UndoLog::UndoLog(const PreparedSpec& prepared, Index bound)
    : shape_(prepared.spec().shape),
      bound_(bound),
      piece_(std::max(bound, cpu::kChunk)),
      earlier_(prepared, 0),
      pieces_(2 * piece_),
      tracks_{{{shape_.key_heads(), shape_.key_dim},
               {shape_.value_heads(), shape_.value_dim},
               {shape_.heads, prepared.spec().gate_dim()},
               {shape_.heads, prepared.spec().delta_rule ? 1 : 0}}},
      unused_output_(shape_.heads * shape_.value_dim) {
  for (Track& track : tracks_)
    track.rows = AlignedFloats(2 * piece_ * track.heads * track.channels);
}

std::size_t UndoLog::bytes() const {
  std::size_t floats = earlier_.floats.size() + unused_output_.size();
  for (const Track& track : tracks_) floats += track.rows.size();
  return floats * sizeof(float) + pieces_.size() * sizeof(Piece);
}

void UndoLog::begin_call(const Schedule& schedule, const Method& method, const RetentionItem& item,
                         PackedState& now) {
  const Index tokens = item.q.extents.tokens;
  if (tokens == 0) return;
  restore(schedule, now);

  // The first `passed` tokens are whole pieces that no undo can reach, so they are not recorded.
  // They run `step` at a time: all at once, unless the form is parallel, whose bits show the cuts.
  const Index passed = std::max<Index>(tokens - bound_, 0) / piece_ * piece_;
  const Index step = method.form == Form::parallel ? piece_ : passed;
  for (Index first = 0; first < passed; first += step) {
    schedule.run(method, {now, item, first, step});
  }
  if (passed > 0) clear();

  for (Index first = passed; first < tokens; first += piece_) {
    RetentionJob job = {now, item, first, std::min(piece_, tokens - first)};
    prepare_for(schedule, method, job);
    record(method, job);
    if (folds_beside_) job.spare = &earlier_;
    if (first + piece_ < tokens) schedule.run(method, job);
  }
}

RetentionJob UndoLog::last_piece(const RetentionItem& item, PackedState& now) {
  const Index tokens = item.q.extents.tokens;
  if (tokens == 0) return {now, item, 0, 0};
  const Index rest = (tokens - 1) % piece_ + 1;
  return {now, item, tokens - rest, rest, folds_beside_ ? &earlier_ : nullptr};
}

void UndoLog::prepare_for(const Schedule& schedule, const Method& method, const RetentionJob& job) {
  const PackedState& now = job.state;
  const Folds folds(method, job);
  const Index reach = std::clamp<Index>(bound_ - job.tokens, 0, undoable_);  // Before the job.
  const bool is_short = method.form == Form::chunkwise && folds.count <= 1 && reach <= now.pending;
  folds_beside_ = is_short && folds.count == 1;
  if (is_short) {
    keep_last(reach);
    has_earlier_ = folds_beside_;
    held_ = reach + folds.tokens - 1;
  } else {
    make_room(schedule, job.tokens);
    if (has_earlier_) return;
    earlier_ = now;
    has_earlier_ = true;
    held_ = tokens_;
  }
  earlier_.position = now.position - tokens_;
  earlier_.pending = now.pending - tokens_;
}

void UndoLog::make_room(const Schedule& schedule, Index tokens) {
  if (tokens_ + tokens <= 2 * piece_) return;
  Index pieces = 0;
  Index dropped = 0;
  while (pieces < piece_count_ && tokens_ + tokens - dropped - pieces_[pieces].tokens >= bound_) {
    dropped += pieces_[pieces++].tokens;
  }
  // With no piece left, it is cheaper to start again from a copy.
  has_earlier_ = dropped < tokens_;
  for (Index i = 0, first = 0; i < pieces && has_earlier_; first += pieces_[i++].tokens) {
    replay(schedule, pieces_[i], first, earlier_);
  }
  held_ = 0;
  keep_last(tokens_ - dropped);
}

void UndoLog::keep_last(Index tokens) {
  Index dropped = tokens_ - tokens;
  first_row_ += dropped;
  tokens_ = tokens;
  Index pieces = 0;
  while (dropped > 0 && dropped >= pieces_[pieces].tokens) dropped -= pieces_[pieces++].tokens;
  drop_front(pieces_, pieces, piece_count_);
  piece_count_ -= pieces;
  pieces_[0].tokens -= dropped;
}

void UndoLog::record(const Method& method, const RetentionJob& job) {
  const RetentionItem& item = job.item;
  const std::array<View, kInputs> inputs = {item.k, item.v, item.gates.g, item.gates.beta};
  Piece piece = {.method = method, .tokens = job.tokens};
  if (first_row_ + tokens_ + job.tokens > 2 * piece_) {
    for (Track& track : tracks_) {
      drop_front(track.rows, first_row_, first_row_ + tokens_, track.heads * track.channels);
    }
    first_row_ = 0;
  }
  for (int i = 0; i < kInputs; ++i) {
    if (tracks_[i].channels == 0) continue;
    piece.types[i] = inputs[i].dtype;
    copy_tokens(inputs[i].slice(job.first, job.tokens), kept(i, piece, tokens_));
  }
  tokens_ += job.tokens;
  undoable_ = std::min(undoable_ + job.tokens, bound_);

  // One long piece runs faster than many short ones.
  Piece* last = piece_count_ > 0 ? &pieces_[piece_count_ - 1] : nullptr;
  if (last != nullptr && method.form != Form::parallel && last->method == method &&
      last->types == piece.types && last->tokens + job.tokens <= piece_) {
    last->tokens += job.tokens;
  } else {
    pieces_[piece_count_++] = piece;
  }
}

void UndoLog::undo(Index tokens, PackedState& now) {
  is_stale_ |= tokens > now.pending;
  now.pending = is_stale_ ? 0 : now.pending - tokens;
  now.position -= tokens;
  undoable_ -= tokens;
  tokens_ -= tokens;
  held_ = std::min(held_, tokens_);
  if (is_stale_ && tokens_ == held_) {
    now.floats.swap(earlier_.floats);
    now.pending = earlier_.pending + tokens_;
    is_stale_ = has_earlier_ = false;
  }
  for (Index left = tokens; left > 0;) {
    Piece& last = pieces_[piece_count_ - 1];
    const Index cut = std::min(left, last.tokens);
    left -= cut;
    last.tokens -= cut;
    if (last.tokens == 0) --piece_count_;
  }
}

void UndoLog::restore(const Schedule& schedule, PackedState& now) {
  if (!is_stale_) return;
  now = earlier_;
  for (Index i = 0, first = 0; i < piece_count_; first += pieces_[i++].tokens) {
    replay(schedule, pieces_[i], first, now);
  }
  is_stale_ = false;
}

void UndoLog::clear() {
  undoable_ = piece_count_ = tokens_ = first_row_ = 0;
  is_stale_ = has_earlier_ = false;
}

void UndoLog::replay(const Schedule& schedule, const Piece& piece, Index first,
                     PackedState& state) {
  const View k = kept(kKeys, piece, first);
  // Queries leave no trace in a state, so one key stands in for them all.
  const RetentionItem item = {
      .q = View(k.data, k.dtype, {shape_.query_heads(), piece.tokens, shape_.key_dim}, {0, 0, 1}),
      .k = k,
      .v = kept(kValues, piece, first),
      .out = MutableView(unused_output_.data(), {shape_.heads, piece.tokens, shape_.value_dim},
                         {shape_.value_dim, 0, 1}),
      .gates = {kept(kGates, piece, first), kept(kBetas, piece, first)}};
  schedule.run(piece.method, {state, item, 0, piece.tokens});
}

MutableView UndoLog::kept(int input, const Piece& piece, Index first) {
  auto& [heads, channels, rows] = tracks_[input];
  if (channels == 0) return {};
  const Index row = channels * size_of(DType::f32) / size_of(piece.types[input]);
  first += first_row_;
  return {&rows[first * heads * channels],
          piece.types[input],
          {heads, 2 * piece_ - first, channels},
          {row, heads * row, 1}};
}

}  // namespace retain::detail
