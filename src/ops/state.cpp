#include "ops/state.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/fail.hpp"
#include "retain/retention.hpp"

namespace retain {

using detail::StateData;

namespace {

Index matrix_floats(const cpu::HeadShape& shape) {
  return 2 * shape.pairs * shape.padded_value_dim;
}
Index key_floats(const cpu::HeadShape& shape) { return cpu::kChunk * 2 * shape.padded_pairs; }
Index head_floats(const cpu::HeadShape& shape) {
  return matrix_floats(shape) + key_floats(shape) + cpu::kChunk * shape.padded_value_dim;
}

/// Where [row, column] lies in a matrix in panels.
Index in_panels(Index rows, Index row, Index column) {
  return (column / cpu::kPanel * rows + row) * cpu::kPanel + column % cpu::kPanel;
}

/// The caller's channel for the first (0) or second (1) half of a pair.
Index channel_of(const cpu::HeadShape& shape, Index pair, Index half) {
  return pair < shape.split_pairs ? pair + half * shape.split_pairs : 2 * pair + half;
}

float flush(double value) {
  return std::abs(value) < std::numeric_limits<float>::min() ? 0 : static_cast<float>(value);
}

/// One head's S, [Dk, Dv], with the pending tokens folded in.
void read_matrix(StateData& data, Index head, float* matrix) {
  const cpu::HeadShape& shape = data.plan->head_shape();
  const cpu::HeadState state = data.head(head);
  for (Index row = 0; row < 2 * shape.pairs; ++row) {
    const Index pair = row % shape.pairs;
    const Index half = row / shape.pairs;
    const double decay = std::exp(data.plan->spec().log_decay[head * shape.pairs + pair]);
    for (Index column = 0; column < shape.value_dim; ++column) {
      double entry = state.matrix[in_panels(2 * shape.pairs, row, column)];
      for (Index n = 0; n < data.pending; ++n) {
        const double key = state.keys[(2 * n + half) * shape.padded_pairs + pair];
        entry = decay * entry + key * state.values[in_panels(cpu::kChunk, n, column)];
      }
      matrix[channel_of(shape, pair, half) * shape.value_dim + column] = flush(entry);
    }
  }
}

void write_matrix(StateData& data, Index head, const float* matrix) {
  const cpu::HeadShape& shape = data.plan->head_shape();
  float* stored = data.head(head).matrix;
  for (Index row = 0; row < 2 * shape.pairs; ++row) {
    const float* source =
        matrix + channel_of(shape, row % shape.pairs, row / shape.pairs) * shape.value_dim;
    for (Index column = 0; column < shape.value_dim; ++column) {
      stored[in_panels(2 * shape.pairs, row, column)] = source[column];
    }
  }
}

StateData& live(const std::unique_ptr<StateData>& data) {
  detail::require(data != nullptr, "the state has been moved from");
  return *data;
}

}  // namespace

cpu::HeadState StateData::head(Index head) {
  const cpu::HeadShape& shape = plan->head_shape();
  float* matrix = &floats[head * head_floats(shape)];
  float* keys = matrix + matrix_floats(shape);
  return {.matrix = matrix, .keys = keys, .values = keys + key_floats(shape)};
}

State::State(const Retention& op, std::uint64_t position)
    : data_(std::make_unique<StateData>(StateData{.plan = op.plan_, .position = position})) {
  data_->floats.resize(op.spec().shape.heads * head_floats(op.plan_->head_shape()));
}

State::State(const State& other) : data_(std::make_unique<StateData>(live(other.data_))) {}
State::State(State&&) noexcept = default;
State& State::operator=(State&&) noexcept = default;
State::~State() = default;

State& State::operator=(const State& other) {
  if (data_ != nullptr && data_->floats.size() == live(other.data_).floats.size()) {
    *data_ = *other.data_;
  } else {
    *this = State(other);
  }
  return *this;
}

std::uint64_t State::position() const { return live(data_).position; }

std::size_t State::bytes() const { return live(data_).floats.size() * sizeof(float); }

std::vector<float> State::matrix() const {
  const Shape& shape = live(data_).plan->spec().shape;
  std::vector<float> matrix(shape.heads * shape.key_dim * shape.value_dim);
  for (Index head = 0; head < shape.heads; ++head) {
    read_matrix(*data_, head, &matrix[head * shape.key_dim * shape.value_dim]);
  }
  return matrix;
}

void State::assign(std::span<const float> matrix, std::uint64_t position) {
  const Shape& shape = live(data_).plan->spec().shape;
  detail::require(std::ssize(matrix) == shape.heads * shape.key_dim * shape.value_dim,
                  "the matrix has ", matrix.size(), " entries, but the state is [", shape.heads,
                  ", ", shape.key_dim, ", ", shape.value_dim, "]");
  reset(position);
  for (Index head = 0; head < shape.heads; ++head) {
    write_matrix(*data_, head, &matrix[head * shape.key_dim * shape.value_dim]);
  }
}

void State::reset(std::uint64_t position) {
  std::ranges::fill(live(data_).floats, 0.0F);
  data_->position = position;
  data_->pending = 0;
}

}  // namespace retain
