#include "backend/cuda/retention/device_state.hpp"

#include <algorithm>
#include <utility>

#include "backend/cuda/launcher.hpp"
#include "ops/retention/content.hpp"

namespace retain::cuda::detail {
namespace {

constexpr Index kFloatBytes = sizeof(float);

ContextData current_context() {
  ContextData context;
  context.device.index = current_device();
  context.stream = thread_stream();
  return context;
}

}  // namespace

ResidentRetention::ResidentRetention(const Spec& resolved, Index chunk_offset)
    : ResidentOperator(current_context(), resolved) {
  call.chunk_offset = static_cast<int>(chunk_offset & (gpu::kGridChunk - 1));
}

DeviceState::DeviceState(std::shared_ptr<const ResidentRetention> op, Index undo)
    : op_(std::move(op)), bound_(undo) {
  const Index bytes = matrices_floats(op_->call) * kFloatBytes;
  matrices_ = {Buffer::uninitialized(bytes), Buffer::uninitialized(undo > 0 ? bytes : 0)};
  log_ = Buffer::uninitialized(byte_product(log_rows(), row_floats(op_->call) * kFloatBytes));
}

DeviceState::DeviceState(const DeviceState& other) : DeviceState(other.op_, other.bound_) {
  copy(other);
}

DeviceState& DeviceState::operator=(const DeviceState& other) {
  if (this == &other) return *this;
  if (op_ != other.op_ || bound_ != other.bound_) *this = DeviceState(other.op_, other.bound_);
  copy(other);
  return *this;
}

void DeviceState::copy(const DeviceState& other) {
  const Progress& from = other.now_;
  Progress to = from;
  to.current = 0;
  to.undoable = std::min(from.undoable, bound_);
  if (bound_ == 0) to.logged = from.pending;
  to.next_row = to.logged;
  if (!from.is_empty) matrices_[0] = other.matrices_[from.current];
  if (to.logged > to.pending) matrices_[1] = other.matrices_[1 - from.current];
  for_each_run(op_->call, other.log_rows(), from.next_row, to.logged,
               [&](Index place, Index done, Index count) {
                 log_.copy_from(done * kFloatBytes, other.log_, place * kFloatBytes,
                                count * kFloatBytes);
               });
  now_ = to;
  is_lent_ = other.is_lent_;
  chunk_ = other.chunk_;
}

std::size_t DeviceState::bytes() const {
  return matrices_[0].bytes() + matrices_[1].bytes() + log_.bytes();
}

void DeviceState::Progress::go_back_to_earlier() {
  current = 1 - current;
  pending = logged;
  is_empty = false;
}

DeviceState::Step DeviceState::after(Index tokens, Index chunk) const {
  Progress now = now_;
  const std::uint64_t end = now.position + tokens;
  // Counts back from the end to where the chunk of the token `back` before it starts.
  const auto to_grid = [&](Index back) {
    return back + static_cast<Index>((end - back + op_->call.chunk_offset) % chunk);
  };
  now.undoable = std::min(now.undoable + tokens, bound_);
  const Index needed = std::min(to_grid(now.undoable), now.logged + tokens);
  // Earlier matrices can only be copied from ones that this call passes through. Going back for
  // that takes time, so it waits until the log is full.
  const bool is_behind = needed > now.pending + tokens;
  const bool keeps_earlier = is_behind && now.logged + tokens <= most_logged();
  if (is_behind && !keeps_earlier) now.go_back_to_earlier();
  const Index logged = keeps_earlier ? now.logged + tokens : needed;
  const Index pending = std::min(to_grid(0), now.pending + tokens);

  auto* matrices = matrices_[now.current].as<float>();
  const gpu::Advance advance = {
      .position = now.position,
      .source = now.is_empty ? nullptr : matrices,
      .target = matrices,
      .earlier = matrices_[1 - now.current].as<float>(),
      .log = log_.as<float>(),
      .log_rows = static_cast<int>(log_rows()),
      .next_row = static_cast<int>(now.next_row),
      .pending = static_cast<int>(now.pending),
      .first_logged = static_cast<int>(std::max<Index>(tokens - logged, 0)),
      .earlier_at =
          !keeps_earlier && logged > pending ? static_cast<int>(tokens - logged) : gpu::kAll};
  now.position = end;
  now.is_empty = now.is_empty && pending == now.pending + tokens;
  now.pending = pending;
  now.logged = logged;
  now.next_row = (now.next_row + std::min(tokens, logged)) % log_rows();
  return {advance, now};
}

gpu::Advance DeviceState::plan(Index tokens, Form form) {
  planned_chunk_ = chunk_tokens(form);
  return after(tokens, planned_chunk_).advance;
}

void DeviceState::advance(Index tokens) noexcept {
  if (tokens == 0) return;
  chunk_ = planned_chunk_;
  now_ = after(tokens, chunk_).now;
}

void DeviceState::undo(Index tokens) {
  require(tokens >= 0 && tokens <= now_.undoable, "cannot undo ", tokens, " tokens: only ",
          now_.undoable, " can be taken back");
  if (tokens > now_.pending) now_.go_back_to_earlier();
  now_.position -= tokens;
  now_.pending -= tokens;
  now_.logged -= tokens;
  now_.undoable -= tokens;
  now_.next_row = (now_.next_row + log_rows() - tokens) % log_rows();
}

void DeviceState::lend_undo(Index tokens) {
  if (tokens == 0 ? !is_lent_ : bound_ > 0 && (!is_lent_ || tokens <= bound_)) return;
  require(tokens > 0 || now_.pending < gpu::kGridChunk, "cuda: undo cannot end right after one");
  DeviceState resized(op_, tokens);
  resized.copy(*this);
  resized.is_lent_ = tokens > 0;
  *this = std::move(resized);
}

void DeviceState::reset() {
  now_ = {};
  chunk_ = gpu::kGridChunk;
}

StateContent DeviceState::export_content() const {
  const gpu::Call& call = op_->call;
  const Step step = after(0, chunk_);
  StateImage image(call, step.now.pending);
  if (step.now.pending < now_.pending) {
    fold_aside(*op_, step.advance, chunk_).download(0, image.matrices);
  } else if (!now_.is_empty) {
    matrices_[now_.current].download(0, image.matrices);
  }
  for_each_run(call, log_rows(), now_.next_row, step.now.pending,
               [&](Index place, Index done, Index count) {
                 log_.download(place * kFloatBytes, std::span(image.rows).subspan(done, count));
               });
  return image.content(call, now_.position);
}

void DeviceState::import_content(const StateContent& content) {
  retain::detail::validate_content(op_->spec, content);
  if (content.pending >= gpu::kGridChunk) {
    return import_content(fold_pending(retain::detail::PreparedSpec(op_->spec), content));
  }
  const StateImage image(op_->call, content);
  matrices_[0].upload(0, image.matrices);
  log_.upload(0, image.rows);
  now_ = {.position = content.folded_position + content.pending,
          .pending = content.pending,
          .logged = content.pending,
          .next_row = content.pending,
          .is_empty = false};
  chunk_ = gpu::kGridChunk;
}

}  // namespace retain::cuda::detail
