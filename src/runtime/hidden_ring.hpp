#pragma once

#include <vector>

#include "model/placement.hpp"

namespace retain::detail {

/// A stream's latest hidden states, each under the position of the token that it predicts. They
/// start as zeros.
class HiddenRing {
 public:
  HiddenRing(const Placement& placement, Index rows, Index width)
      : rows_(rows), width_(width), floats_(placement.make_floats(rows * width)) {}
  HiddenRing(const HiddenRing& other)
      : rows_(other.rows_), width_(other.width_), floats_(other.floats_->clone()) {}
  HiddenRing(HiddenRing&&) = default;
  /// From one of the same size and place.
  HiddenRing& operator=(const HiddenRing& other) {
    if (this != &other) floats_->assign(*other.floats_);
    return *this;
  }
  HiddenRing& operator=(HiddenRing&&) = default;
  ~HiddenRing() = default;

  Index rows() const { return rows_; }

  // Each is as in PlacedFloats, for one row.
  float* data(std::uint64_t position) { return floats_->data() + start(position); }
  std::vector<float> read(std::uint64_t position) const {
    std::vector<float> row(width_);
    floats_->read(start(position), row);
    return row;
  }
  std::span<const float> show(std::uint64_t position) {
    return floats_->show(start(position), width_);
  }
  void write(std::uint64_t position, std::span<const float> row) {
    floats_->write(start(position), row);
  }
  void clear(std::uint64_t position) { floats_->clear(start(position), width_); }

 private:
  Index start(std::uint64_t position) const {
    return static_cast<Index>(position % rows_) * width_;
  }

  Index rows_;
  Index width_;
  std::unique_ptr<PlacedFloats> floats_;
};

}  // namespace retain::detail
