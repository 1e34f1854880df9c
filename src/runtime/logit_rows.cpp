#include "runtime/logit_rows.hpp"

#include "runtime/stream_data.hpp"

namespace retain::detail {

void LogitRows::feed(Context& context, std::span<const StreamItem> batch, StreamOutputs outputs) {
  logits_ = {};
  row_floats_ = 0;
  if (batch.empty()) return;
  const Model& model = batch.front().stream->model();
  if (keeps_its_logits(model)) {
    answers_.resize(questions_.size());
    return feed_and_ask(context, batch, outputs, {questions_, answers_});
  }
  if (outputs.logits.empty()) {
    std::size_t rows = 0;
    for (const StreamItem& item : batch) {
      rows += outputs.rows == OutputRows::every ? item.tokens.size() : 1;
    }
    const std::size_t floats = rows * model.info().vocabulary;
    if (floats > own_logits_.size()) own_logits_.resize(floats);
    outputs.logits = std::span(own_logits_).first(floats);
  }
  Stream::feed_batch(context, batch, outputs);
  logits_ = outputs.logits;
  if (!logits_.empty()) row_floats_ = model.info().vocabulary;
}

LogitRow LogitRows::operator[](Index question) const {
  if (logits_.empty()) return {.answer = &answers_[question]};
  return {.logits = logits_.subspan(questions_[question].row * row_floats_, row_floats_)};
}

}  // namespace retain::detail
