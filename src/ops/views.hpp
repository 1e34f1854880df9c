// From a caller's views to the rows that kernels read and write.
#pragma once

#include <span>
#include <utility>

#include "base/memory.hpp"
#include "cpu/kernels.hpp"
#include "ops/prepared_spec.hpp"
#include "retain/spec.hpp"
#include "retain/view.hpp"

namespace retain::detail {

// Each throws Error, naming `operation` and the view, unless the views fit the extents or the
// resolved `shape`, and hold the same number of tokens.
void validate_view(const char* operation, const char* name, const View& view, Extents expected);
void validate_inputs(const char* operation, const Shape& shape, const View& q, const View& k,
                     const View& v);
void validate_views(const char* operation, const Shape& shape, const View& q, const View& k,
                    const View& v, const MutableView& out);

template <class Void>
auto rows_of(const BasicView<Void>& view, Index head) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;
  const Index size = size_of(view.dtype);
  return cpu::Rows<Byte>{.data = static_cast<Byte*>(view.data) + head * view.strides.head * size,
                         .dtype = view.dtype,
                         .token_stride = view.strides.token * size,
                         .channel_stride = view.strides.channel * size};
}

/// One head of validated views, with no state, position or scratch yet.
cpu::Head describe_rows(const PreparedSpec& prepared, const View& q, const View& k, const View& v,
                        const MutableView& out, Index head);

/// Whether `data_of` gives another object for each item. It uses their `in_batch` marks.
template <class Item, class DataOf>
bool are_distinct(std::span<const Item> batch, const DataOf& data_of) {
  bool repeats = false;
  for (const Item& item : batch) repeats |= std::exchange(data_of(item)->in_batch, true);
  for (const Item& item : batch) data_of(item)->in_batch = false;
  return !repeats;
}

}  // namespace retain::detail
