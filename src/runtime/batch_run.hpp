// Packs the rows of a valid batch into passes through the model.
#pragma once

#include "runtime/stream_data.hpp"

namespace retain::detail {

/// Of a StreamItem or a Segment.
template <class Item>
Index rows_in(const Item& item, const ModelData& model) {
  return std::ssize(item.tokens) + std::ssize(item.vectors) / model.input_width();
}

/// As feed_and_ask, for streams that have room, and `rows` of input in all. If memory runs out, no
/// stream has changed.
void run_batch(Context& context, std::span<const StreamItem> batch, Index rows,
               const StreamOutputs& outputs, const Questions& questions);

/// As Stream::reserve.
void reserve_passes(Context& context, const ModelData& model);

}  // namespace retain::detail
