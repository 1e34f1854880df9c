// Checks a batch of streams, and makes room for it.
#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "ops/views.hpp"
#include "runtime/batch_run.hpp"
#include "runtime/fingerprint.hpp"
#include "runtime/frames.hpp"
#include "runtime/stream_data.hpp"

namespace retain {
namespace detail {
namespace {

StreamData& stream_of(const StreamItem& item) {
  if (item.stream == nullptr) fail("a stream of the batch is null");
  return StreamData::of(*item.stream);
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
  require(stream.model.backend() == first.model.backend(),
          "the streams of a batch must all be on the CPU, or all on a GPU");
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

}  // namespace

void feed_and_ask(Context& context, std::span<const StreamItem> batch, const StreamOutputs& outputs,
                  const Questions& questions) {
  if (batch.empty()) return;
  const StreamData& first = stream_of(batch.front());
  const ModelData& model = data_of(first.model);
  Index input_rows = 0;
  for (const StreamItem& item : batch) {
    validate_item(item, first);
    input_rows += rows_in(item, model);
  }
  require(are_distinct(batch, [](const auto& item) { return &stream_of(item); }),
          "a batch names the same stream twice");
  const Index output_rows = outputs.rows == OutputRows::every ? input_rows : std::ssize(batch);
  require_room("logits", outputs.logits, output_rows, model.output_width());
  require_room("hidden", outputs.hidden, output_rows, model.info().width);
  if (model.takes_frames()) require_apart(model, batch, outputs);
  const WeightFiles& files = model.files;
  files.require_unchanged();
  for (const StreamItem& item : batch) {
    StreamData& stream = stream_of(item);
    stream.drop_guesses();
    stream.make_room(stream.position() + rows_in(item, model), true);
  }

  run_batch(context, batch, input_rows, outputs, questions);
  try {
    files.require_unchanged();
  } catch (...) {
    for (const StreamItem& item : batch) forget_fingerprint(stream_of(item).model);
    throw;
  }
}

}  // namespace detail

void Stream::feed_batch(Context& context, std::span<const StreamItem> batch,
                        const StreamOutputs& outputs) {
  detail::feed_and_ask(context, batch, outputs, {});
}

}  // namespace retain
