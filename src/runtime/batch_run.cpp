#include "runtime/batch_run.hpp"

#include <algorithm>
#include <array>

#include "backend/cpu/cpu_device.hpp"
#include "model/forward.hpp"

namespace retain::detail {
namespace {

/// What runs a model during one call: its own device, or else the context.
class DeviceForCall {
 public:
  DeviceForCall(Context& context, const ModelData& model)
      : cpu_(context), own_(model.placement->open_device()) {}

  Device& get() { return own_ ? *own_ : cpu_; }

 private:
  CpuDevice cpu_;
  std::unique_ptr<Device> own_;
};

/// On the CPU, nothing allocates or throws after the constructor.
class BatchRun {
 public:
  BatchRun(const StreamData& first, Device& device, Index most_rows, const StreamOutputs& outputs,
           const Questions& questions)
      : model_(data_of(first.model)),
        most_rows_(most_rows),
        device_(device),
        pass_(model_, device, most_rows, first.options.form),
        outputs_(outputs),
        questions_(questions) {}

  /// No pass may have more than `kItems`. Not inlined, so that a lone stream needs little stack.
  /// A rehearsal runs nothing, and leaves a device that records with all the memory that it needs.
  template <std::size_t kItems>
  __attribute__((noinline)) void run_with_room_for(std::span<const StreamItem> batch,
                                                   bool is_rehearsal) {
    std::array<Segment, kItems> segments;
    std::array<StreamData*, kItems> streams = {};
    segments_ = segments.data();
    streams_ = streams.data();
    is_rehearsal_ = is_rehearsal;
    run(batch);
    segments_ = nullptr;
    streams_ = nullptr;
  }

 private:
  void run(std::span<const StreamItem> batch) {
    written_ = 0;
    for (const StreamItem& item : batch) add(item);
    start_pass();
    if (outputs_.rows == OutputRows::last) write_last_rows(batch);
    finish_pass();
  }

  /// An item is cut only where it would be cut alone, as cuts show in the parallel form.
  void add(const StreamItem& item) {
    const Index rows = rows_in(item, model_);
    for (Index first = 0; first < rows; first += most_rows_) {
      const Index count = std::min(most_rows_, rows - first);
      if (rows_ + count > most_rows_) {
        start_pass();
        finish_pass();
      }
      StreamData& stream = StreamData::of(*item.stream);
      Segment& segment = segments_[size_] = {.memory = &stream.memory};
      if (item.vectors.empty()) {
        segment.tokens = item.tokens.subspan(first, count);
      } else {
        segment.vectors =
            item.vectors.subspan(first * model_.input_width(), count * model_.input_width());
      }
      streams_[size_++] = &stream;
      rows_ += count;
    }
  }

  void start_pass() {
    if (size_ == 0) return;
    const Activations hidden = pass_.start({segments_, segments_ + size_});
    Index end = 0;
    for (Index i = 0; i < size_; ++i) {
      StreamData& stream = *streams_[i];
      const Index rows = rows_in(segments_[i], model_);
      end += rows;
      for (Index back = 0; back < std::min(rows, stream.hidden.rows()); ++back) {
        device_.copy_row(hidden.row(end - 1 - back), hidden.width,
                         stream.hidden.data(stream.position() + rows - back));
      }
    }
    device_.end_copies();
    if (outputs_.rows == OutputRows::every) write(hidden);
  }

  void finish_pass() {
    if (is_rehearsal_) {
      device_.discard();
    } else {
      pass_.finish();
      for (Index i = 0; i < size_; ++i) {
        StreamData& stream = *streams_[i];
        stream.undoable =
            std::min(stream.undoable + rows_in(segments_[i], model_), stream.options.undo);
      }
    }
    size_ = rows_ = 0;
  }

  /// The streams of the unfinished pass have yet to move.
  void write_last_rows(std::span<const StreamItem> batch) {
    Index in_pass = 0;
    for (Index first = 0; first < std::ssize(batch); first += most_rows_) {
      const Activations hidden =
          pass_.hidden_rows(std::min<Index>(most_rows_, std::ssize(batch) - first));
      for (Index i = 0; i < hidden.count; ++i) {
        StreamData& stream = StreamData::of(*batch[first + i].stream);
        const bool moves = in_pass < size_ && streams_[in_pass] == &stream;
        const Index rows = moves ? rows_in(segments_[in_pass++], model_) : 0;
        device_.copy_row(stream.hidden.data(stream.position() + rows), hidden.width, hidden.row(i));
      }
      device_.end_copies();
      write(hidden);
    }
  }

  void write(const Activations& hidden) {
    if (!outputs_.hidden.empty()) {
      const Activations copy = output(outputs_.hidden, hidden.count, hidden.width);
      for (Index i = 0; i < copy.count; ++i)
        device_.copy_row(hidden.row(i), copy.width, copy.row(i));
      device_.end_copies();
    }
    const Questions questions = next_questions(hidden.count);
    if (!outputs_.logits.empty() || !questions.asked.empty()) {
      const Activations logits = output(outputs_.logits, hidden.count, model_.output_width());
      pass_.predict(hidden, logits.data);
      if (!questions.asked.empty()) device_.ask(logits, written_, questions);
    }
    written_ += hidden.count;
  }

  /// The device's place for the next rows of `host`, which may be empty.
  Activations output(std::span<float> host, Index rows, Index width) {
    return {device_.output(host.empty() ? nullptr : &host[written_ * width], rows * width), rows,
            width};
  }

  /// Those about the next rows.
  Questions next_questions(Index rows) const {
    const auto& [asked, answers] = questions_;
    const auto count_before = [&all = asked](Index row) {
      return std::ranges::lower_bound(all, row, {}, &Question::row) - all.begin();
    };
    const Index first = count_before(written_);
    const Index count = count_before(written_ + rows) - first;
    return {asked.subspan(first, count), answers.subspan(first, count)};
  }

  const ModelData& model_;
  Index most_rows_;
  Device& device_;
  ForwardPass pass_;
  const StreamOutputs& outputs_;
  const Questions& questions_;
  bool is_rehearsal_ = false;
  Index written_ = 0;

  // The pass that is being filled.
  Segment* segments_ = nullptr;
  StreamData** streams_ = nullptr;
  Index size_ = 0;
  Index rows_ = 0;
};

}  // namespace

void run_batch(Context& context, std::span<const StreamItem> batch, Index rows,
               const StreamOutputs& outputs, const Questions& questions) {
  const StreamData& first = StreamData::of(*batch.front().stream);
  const Index most_rows =
      std::min(std::max<Index>(rows, std::ssize(batch)), rows_per_pass(context));
  DeviceForCall device(context, data_of(first.model));
  BatchRun run(first, device.get(), most_rows, outputs, questions);
  const auto go = batch.size() == 1 ? &BatchRun::run_with_room_for<1>
                                    : &BatchRun::run_with_room_for<Stream::kTokensPerPass>;
  // Memory must not run out between two passes.
  if (rows > most_rows && device.get().records()) (run.*go)(batch, true);
  (run.*go)(batch, false);
}

void reserve_passes(Context& context, const ModelData& model) {
  DeviceForCall device(context, model);
  const ForwardPass largest(model, device.get(), rows_per_pass(context), Form::chunkwise);
}

}  // namespace retain::detail
