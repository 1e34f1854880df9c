// Checks a batch of streams, and packs its rows into passes through the model.
#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cpu/cpu_device.hpp"
#include "base/fail.hpp"
#include "model/forward.hpp"
#include "ops/views.hpp"
#include "runtime/fingerprint.hpp"
#include "runtime/frames.hpp"
#include "runtime/stream_data.hpp"

namespace retain {
namespace detail {
namespace {

StreamData& stream_of(const StreamItem& item) {
  require(item.stream != nullptr, "a stream of the batch is null");
  return StreamData::of(*item.stream);
}

/// Of a StreamItem or a Segment.
template <class Item>
Index rows_in(const Item& item, const ModelData& model) {
  return std::ssize(item.tokens) + std::ssize(item.vectors) / model.input_width();
}

/// Each stream that takes up a saved mask gets a Model of its own.
bool are_one_model(const ModelData& a, const ModelData& b) {
  const auto mask_of = [](const Layer& layer) {
    const AttentionOptions* options = layer.first_operator().attention_options();
    return options != nullptr ? Reach::of(*options) : Reach{};
  };
  return &a == &b || (a.fingerprint == b.fingerprint &&
                      std::ranges::equal(a.layers, b.layers, {}, mask_of, mask_of));
}

void validate_item(const StreamItem& item, const StreamData& first) {
  const StreamData& stream = stream_of(item);
  const ModelData& model = data_of(first.model);
  const ModelInfo& info = model.info();
  require(are_one_model(data_of(stream.model), model),
          "the streams of a batch must share one Model");
  require(stream.options.form == first.options.form, "the streams of a batch must share one form");
  if (!item.tokens.empty()) for_text(first.model);
  if (model.takes_frames()) {
    if (const auto fault = find_fault(model, item.vectors)) fail(fault->data());
    return;
  }
  require(item.tokens.empty() || item.vectors.empty(),
          "a stream takes either tokens or vectors in one call, not both");
  for (const Token token : item.tokens) {
    require(token >= 0 && token < info.vocabulary, "token ", token,
            " is outside the model's vocabulary of ", info.vocabulary);
  }
  require(std::ssize(item.vectors) % info.width == 0, "vectors holds ", item.vectors.size(),
          " numbers, but must be [count, ", info.width, "]");
  // One would stay in the state for ever.
  require(std::ranges::all_of(item.vectors, [](float x) { return std::isfinite(x); }),
          "vectors holds NaN or infinity");
}

void require_room(const char* name, std::span<float> output, Index rows, Index width) {
  require(output.empty() || std::ssize(output) == rows * width, name, " has room for ",
          output.size(), " numbers, but must be [", rows, ", ", width, "]");
}

/// Goes through a valid batch. Nothing allocates or throws after the constructor.
class BatchRun {
 public:
  BatchRun(const StreamData& first, Context& context, Index most_rows, const StreamOutputs& outputs)
      : model_(data_of(first.model)),
        most_rows_(most_rows),
        device_(context),
        pass_(model_, device_, most_rows, first.options.form),
        outputs_(outputs) {}

  /// No pass may have more than `kItems`. Not inlined, so that a lone stream needs little stack.
  template <std::size_t kItems>
  __attribute__((noinline)) void run_with_room_for(std::span<const StreamItem> batch) {
    std::array<Segment, kItems> segments;
    std::array<StreamData*, kItems> streams = {};
    segments_ = segments.data();
    streams_ = streams.data();
    run(batch);
    segments_ = nullptr;
    streams_ = nullptr;
  }

 private:
  void run(std::span<const StreamItem> batch) {
    for (const StreamItem& item : batch) add(item);
    run_pass();
    if (outputs_.rows == OutputRows::last) write_last_rows(batch);
  }

  /// An item is cut only where it would be cut alone, as cuts show in the parallel form.
  void add(const StreamItem& item) {
    const Index rows = rows_in(item, model_);
    for (Index first = 0; first < rows; first += most_rows_) {
      const Index count = std::min(most_rows_, rows - first);
      if (rows_ + count > most_rows_) run_pass();
      StreamData& stream = stream_of(item);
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

  void run_pass() {
    if (size_ == 0) return;
    const Activations hidden = pass_.run({segments_, segments_ + size_});
    Index end = 0;
    for (Index i = 0; i < size_; ++i) {
      StreamData* stream = streams_[i];
      const Index rows = rows_in(segments_[i], model_);
      end += rows;
      stream->undoable = std::min(stream->undoable + rows, stream->options.undo);
      for (Index back = 0; back < std::min(rows, stream->hidden_rows()); ++back) {
        std::copy_n(hidden.row(end - 1 - back), hidden.width,
                    stream->hidden_before(stream->position() - back).begin());
      }
    }
    if (outputs_.rows == OutputRows::every) write(hidden);
    size_ = rows_ = 0;
  }

  void write_last_rows(std::span<const StreamItem> batch) {
    for (Index first = 0; first < std::ssize(batch); first += most_rows_) {
      const Activations hidden =
          pass_.hidden_rows(std::min<Index>(most_rows_, std::ssize(batch) - first));
      for (Index i = 0; i < hidden.count; ++i) {
        std::ranges::copy(stream_of(batch[first + i]).last_hidden(), hidden.row(i));
      }
      write(hidden);
    }
  }

  void write(const Activations& hidden) {
    if (!outputs_.hidden.empty()) {
      std::copy(hidden.data, hidden.row(hidden.count), &outputs_.hidden[written_ * hidden.width]);
    }
    if (!outputs_.logits.empty()) {
      pass_.predict(hidden, &outputs_.logits[written_ * model_.output_width()]);
    }
    written_ += hidden.count;
  }

  const ModelData& model_;
  Index most_rows_;
  CpuDevice device_;
  ForwardPass pass_;
  const StreamOutputs& outputs_;
  Index written_ = 0;

  // The pass that is being filled.
  Segment* segments_ = nullptr;
  StreamData** streams_ = nullptr;
  Index size_ = 0;
  Index rows_ = 0;
};

}  // namespace
}  // namespace detail

void Stream::feed_batch(Context& context, std::span<const StreamItem> batch,
                        const StreamOutputs& outputs) {
  if (batch.empty()) return;
  const detail::StreamData& first = detail::stream_of(batch.front());
  const detail::ModelData& model = detail::data_of(first.model);
  Index input_rows = 0;
  for (const StreamItem& item : batch) {
    detail::validate_item(item, first);
    input_rows += detail::rows_in(item, model);
  }
  detail::require(
      detail::are_distinct(batch, [](const auto& item) { return &detail::stream_of(item); }),
      "a batch names the same stream twice");
  const Index output_rows = outputs.rows == OutputRows::every ? input_rows : std::ssize(batch);
  detail::require_room("logits", outputs.logits, output_rows, model.output_width());
  detail::require_room("hidden", outputs.hidden, output_rows, model.info().width);
  if (model.takes_frames()) detail::require_apart(model, batch, outputs);
  const detail::WeightFiles& files = model.files;
  files.require_unchanged();
  for (const StreamItem& item : batch) {
    detail::StreamData& stream = detail::stream_of(item);
    stream.drop_guesses();
    stream.make_room(stream.position() + detail::rows_in(item, model), true);
  }

  const Index most_rows =
      std::min(std::max<Index>(input_rows, std::ssize(batch)), detail::rows_per_pass(context));
  detail::BatchRun run(first, context, most_rows, outputs);
  if (batch.size() == 1) {
    run.run_with_room_for<1>(batch);
  } else {
    run.run_with_room_for<kTokensPerPass>(batch);
  }
  try {
    files.require_unchanged();
  } catch (...) {
    for (const StreamItem& item : batch) detail::forget_fingerprint(detail::stream_of(item).model);
    throw;
  }
}

}  // namespace retain
