#include "backend/cuda/content.hpp"

#include "ops/spec.hpp"

namespace retain::cuda::detail {
namespace {

/// Calls `match(entry, stored)` with the two places of each number.
template <class Content, class Image, class Match>
void for_each_entry(const gpu::Call& call, Content& content, Image& image, const Match& match) {
  const Index key_dim = Index{2} * call.pairs;
  const gpu::Record& places = call.record;
  const auto channel_of = [&](Index row) {
    return retain::detail::channel_of(call.split_pairs, row / 2, row % 2);
  };
  for (Index head = 0; head < call.heads; ++head) {
    for (Index row = 0; row < key_dim; ++row) {
      const Index dense = (head * key_dim + channel_of(row)) * call.value_dim;
      for (Index column = 0; column < call.value_dim; ++column) {
        const Index panel_row = column / gpu::kPanel * key_dim + row;
        match(content.matrix[dense + column],
              image.matrices[head * call.matrix_floats + panel_row * gpu::kPanel +
                             column % gpu::kPanel]);
      }
    }
    for (Index n = 0; n < content.pending; ++n) {
      const Index token = head * content.pending + n;
      auto* record = &image.rows[(n * call.heads + head) * places.floats];
      for (Index column = 0; column < call.value_dim; ++column) {
        match(content.values[token * call.value_dim + column], record[column]);
      }
      for (Index row = 0; row < key_dim; ++row) {
        const Index dense = token * key_dim + channel_of(row);
        match(content.keys[dense], record[places.key + row]);
        if (call.gate_dim > 1) match(content.gates[dense], record[places.gate + row]);
      }
      for (Index copy = 0; call.gate_dim == 1 && copy < places.gate_floats; ++copy) {
        match(content.gates[token], record[places.gate + copy]);
      }
    }
  }
}

}  // namespace

StateImage::StateImage(const gpu::Call& call, Index pending)
    : matrices(matrices_floats(call)), rows(pending * row_floats(call)) {}

StateImage::StateImage(const gpu::Call& call, const StateContent& content)
    : StateImage(call, content.pending) {
  for_each_entry(call, content, *this, [](float entry, float& stored) { stored = entry; });
}

StateContent StateImage::content(const gpu::Call& call, std::uint64_t position) const {
  const Index pending = std::ssize(rows) / row_floats(call);
  StateContent content = {.folded_position = position - pending, .pending = pending};
  content.matrix.resize(Index{2} * call.heads * call.pairs * call.value_dim);
  content.keys.resize(2 * pending * call.heads * call.pairs);
  content.values.resize(pending * call.heads * call.value_dim);
  content.gates.resize(pending * call.heads * call.gate_dim);
  for_each_entry(call, content, *this, [](float& entry, float stored) { entry = stored; });
  return content;
}

}  // namespace retain::cuda::detail
