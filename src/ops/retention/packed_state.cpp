#include "ops/retention/packed_state.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "ops/layout.hpp"
#include "ops/spec.hpp"

namespace retain::detail {
namespace {

float flush(double value) {
  return std::abs(value) < std::numeric_limits<float>::min() ? 0 : static_cast<float>(value);
}

/// Calls `match(entry, index)` for each entry of `content`, with its index in PackedState::floats.
template <class Content, class Match>
void for_each_entry(const PreparedSpec& prepared, Content& content, const Match& match) {
  const cpu::HeadShape& shape = prepared.head_shape();
  const Index key_dim = 2 * shape.pairs;
  for (Index head = 0; head < prepared.spec().shape.heads; ++head) {
    const PackedState::Places at(prepared, head);
    for (Index row = 0; row < key_dim; ++row) {
      const Index pair = row % shape.pairs;
      const Index half = row / shape.pairs;
      const Index channel = channel_of(shape.split_pairs, pair, half);
      for (Index column = 0; column < shape.value_dim; ++column) {
        match(content.matrix[(head * key_dim + channel) * shape.value_dim + column],
              at.matrix + in_panels(key_dim, row, column));
      }
      for (Index n = 0; n < content.pending; ++n) {
        const Index dense = (head * content.pending + n) * key_dim + channel;
        const Index planar = (2 * n + half) * shape.padded_pairs + pair;
        match(content.keys[dense], at.keys + planar);
        if (shape.gate_width > 1) match(content.gates[dense], at.gates + planar);
      }
    }
    for (Index n = 0; n < content.pending; ++n) {
      if (shape.gate_width == 1) match(content.gates[head * content.pending + n], at.gates + n);
      for (Index column = 0; column < shape.value_dim; ++column) {
        match(content.values[(head * content.pending + n) * shape.value_dim + column],
              at.values + in_panels(cpu::kChunk, n, column));
      }
    }
  }
}

}  // namespace

PackedState::PackedState(const PreparedSpec& prepared, std::uint64_t start)
    : position(start), floats(Places(prepared, prepared.spec().shape.heads).keys) {}

double PackedState::bytes_for(const Shape& shape) {
  const cpu::HeadShape head = head_shape_of(shape);
  return static_cast<double>(shape.heads * (key_floats(head) + head_floats(head))) * sizeof(float);
}

StateContent PackedState::read(const PreparedSpec& prepared) const {
  const Shape& shape = prepared.spec().shape;
  StateContent content = {.folded_position = position - pending, .pending = pending};
  content.matrix.resize(shape.heads * shape.key_dim * shape.value_dim);
  content.keys.resize(shape.heads * pending * shape.key_dim);
  content.values.resize(shape.heads * pending * shape.value_dim);
  content.gates.resize(shape.heads * pending * prepared.spec().gate_dim());
  for_each_entry(prepared, content, [&](float& entry, Index index) { entry = floats[index]; });
  return content;
}

bool PackedState::can_hold(const PreparedSpec& prepared, const StateContent& content) {
  const Shape& shape = prepared.spec().shape;
  const Index floats = content.pending * shape.key_dim;
  for (Index head = 0; head < shape.heads && floats > 0; ++head) {
    const float* first = &content.keys[(head - head % prepared.alike_heads()) * floats];
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): a NaN must equal itself.
    if (std::memcmp(&content.keys[head * floats], first, floats * sizeof(float)) != 0) return false;
  }
  return content.pending < cpu::kChunk;
}

void PackedState::write(const PreparedSpec& prepared, const StateContent& content) {
  std::ranges::fill(floats, 0.0F);
  for_each_entry(prepared, content, [&](float entry, Index index) { floats[index] = entry; });
  pending = content.pending;
  position = content.folded_position + pending;
}

StateContent fold_pending(const PreparedSpec& prepared, StateContent content) {
  const cpu::HeadShape& shape = prepared.head_shape();
  const Index key_dim = 2 * shape.pairs;
  const Index gate_dim = prepared.spec().gate_dim();
  std::vector<double> sums(shape.value_dim);
  for (Index row = 0; row < prepared.spec().shape.heads * key_dim; ++row) {
    const Index head = row / key_dim;
    const Index pair = row % shape.pairs;
    const Index channel = channel_of(shape.split_pairs, pair, row % key_dim / shape.pairs);
    const double log_decay = prepared.spec().log_decay[head * shape.pairs + pair];
    float* entries = &content.matrix[(head * key_dim + channel) * shape.value_dim];
    std::copy_n(entries, shape.value_dim, sums.begin());
    for (Index n = head * content.pending; n < (head + 1) * content.pending; ++n) {
      const double gate = gate_dim > 0 ? content.gates[n * gate_dim + channel % gate_dim] : 0;
      const double decay = std::exp(log_decay + gate);
      const double key = content.keys[n * key_dim + channel];
      for (Index column = 0; column < shape.value_dim; ++column) {
        sums[column] = decay * sums[column] + key * content.values[n * shape.value_dim + column];
      }
    }
    std::ranges::transform(sums, entries, flush);
  }
  return {.folded_position = content.folded_position + content.pending,
          .matrix = std::move(content.matrix)};
}

}  // namespace retain::detail
