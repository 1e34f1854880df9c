// Retention for a model on the device: in float32, with positions that the host keeps.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "backend/cuda/content.hpp"
#include "backend/cuda/resident_operator.hpp"
#include "backend/cuda/step/recording.hpp"
#include "backend/cuda/step/share.hpp"

namespace retain::cuda::detail {

/// retain::Retention with its tables on the current device. Immutable.
struct ResidentRetention : ResidentOperator {
  /// `chunk_offset` is that of RetentionOptions.
  ResidentRetention(const Spec& resolved, Index chunk_offset);
};

/// What retain::State is on the CPU: matrices, and a log of the k, u and g that come after them.
///
/// For undo, the log reaches further back, to an earlier copy of the matrices. Going back past a
/// fold only makes that copy the current one, with more tokens pending. The next call folds them
/// again, which gives the bits that it gave before, if the state keeps to one form.
class DeviceState {
 public:
  /// Empty, at position 0.
  DeviceState(std::shared_ptr<const ResidentRetention> op, Index undo);
  DeviceState(const DeviceState& other);
  DeviceState(DeviceState&&) noexcept = default;
  /// Allocates nothing between states of one size, and changes nothing if it throws NoDeviceMemory.
  DeviceState& operator=(const DeviceState& other);
  DeviceState& operator=(DeviceState&&) noexcept = default;
  ~DeviceState() = default;

  const Spec& spec() const { return op_->spec; }
  std::size_t bytes() const;
  std::uint64_t position() const { return now_.position; }

  /// What the kernel must do for the next tokens. It changes nothing until `advance`.
  gpu::Advance plan(Index tokens, Form form);
  /// Once the step of the last plan has run.
  void advance(Index tokens) noexcept;

  /// As State::undo.
  void undo(Index tokens);
  /// As MixerMemory::lend_undo. It does nothing to a state that was made with undo.
  void lend_undo(Index tokens);
  void reset();

  /// Of the content.
  Index pending() const { return after(0, chunk_).now.pending; }
  /// As export_state and import_state.
  StateContent export_content() const;
  void import_content(const StateContent& content);

 private:
  struct Progress {
    std::uint64_t position = 0;
    Index pending = 0;  ///< Tokens after the current matrices.
    Index logged = 0;   ///< After the earlier ones, or if there are none, `pending`.
    Index next_row = 0;
    Index undoable = 0;
    int current = 0;       ///< Which of `matrices_`.
    bool is_empty = true;  ///< Whether those stand for zeros, whatever they hold.

    void go_back_to_earlier();
  };
  struct Step {
    gpu::Advance advance;
    Progress now;  ///< Afterwards.
  };

  /// The most tokens that the log holds between two calls, and its rows.
  Index most_logged() const { return 2 * bound_ + gpu::kGridChunk - 1; }
  Index log_rows() const { return most_logged() + bound_ + gpu::kGridChunk - 1; }
  Step after(Index tokens, Index chunk) const;
  /// Takes only what is in use. The log must have room for that.
  void copy(const DeviceState& other);

  std::shared_ptr<const ResidentRetention> op_;
  Index bound_;  ///< Of undo.
  bool is_lent_ = false;
  int chunk_ = gpu::kGridChunk;  ///< Of the form that it runs in.
  int planned_chunk_ = gpu::kGridChunk;
  Progress now_;
  std::array<Buffer, 2> matrices_;  ///< The second only with undo.
  Buffer log_;
};

/// Records a pass of Retention::run. Each state must then `advance`.
void record(Recording& step, const ResidentRetention& op,
            std::span<const Share<DeviceState>> shares, const MixerRows& rows, Form form);

/// The matrices that `advance` would leave if it brought no tokens, without changing its state.
Buffer fold_aside(const ResidentRetention& op, gpu::Advance advance, int chunk);

}  // namespace retain::cuda::detail
