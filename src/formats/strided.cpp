#include "formats/strided.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/fail.hpp"
#include "formats/bytes.hpp"

namespace retain::detail {
namespace {

void reverse_each(std::string& bytes, Index width) {
  for (auto first = bytes.begin(); first != bytes.end(); first += width) {
    std::reverse(first, first + width);
  }
}

}  // namespace

Index checked_bytes(const Tensor& tensor) {
  require(tensor.dims.size() <= kMostAxes, tensor.label, " has more than ", kMostAxes, " axes");
  // Leaving out the zeros bounds every product of an empty tensor's other dimensions too.
  Index bound = element_bytes(tensor.type);
  require(bound > 0, tensor.label, " is ", tensor.type, ", which is not supported");
  for (const Index dim : tensor.dims) {
    if (dim < 0 || dim > kMostTensorBytes / bound) {
      fail(tensor.label, " is ", to_string(tensor.dims), ", which is ",
           dim < 0 ? "no shape" : "too large");
    }
    bound *= std::max<Index>(dim, 1);
  }
  return tensor.size() * element_bytes(tensor.type);
}

StridedTensor::StridedTensor(Tensor stored, Dims strides, bool is_big_endian)
    : stored_(std::move(stored)),
      strides_(std::move(strides)),
      is_big_endian_(is_big_endian),
      dense_bytes_(checked_bytes(stored_)) {
  require(strides_.size() == stored_.dims.size(), stored_.label, " has ", stored_.dims.size(),
          " axes but ", strides_.size(), " strides");
  if (dense_bytes_ == 0) return;
  constexpr const char* kOutside = " reaches past the end of its data: the file is cut short";
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): checked_bytes has refused a type of no size.
  Index spare = std::ssize(stored_.bytes) / element_bytes(stored_.type) - 1;
  require(spare >= 0, stored_.label, kOutside, kGetItAgain);
  for (std::size_t axis = 0; axis < strides_.size(); ++axis) {
    const Index steps = stored_.dims[axis] - 1;
    if (steps == 0) continue;
    require(strides_[axis] >= 0, stored_.label, " has a negative stride");
    require(strides_[axis] <= spare / steps, stored_.label, kOutside, kGetItAgain);
    spare -= steps * strides_[axis];
  }
}

bool StridedTensor::is_dense() const {
  if (dense_bytes_ == 0) return true;
  Index expected = 1;
  for (std::size_t axis = strides_.size(); axis-- > 0;) {
    if (stored_.dims[axis] != 1 && strides_[axis] != expected) return false;
    expected *= stored_.dims[axis];
  }
  return !is_big_endian_;
}

std::string StridedTensor::gather() const {
  const Index width = element_bytes(stored_.type);
  struct Axis {
    Index size;
    Index step;
    Index place;
  };
  std::vector<Axis> inner_first;
  for (std::size_t axis = strides_.size(); axis-- > 0;) {
    const Index size = stored_.dims[axis];
    if (size > 1) inner_first.push_back({size, strides_[axis] * width, 0});
  }

  std::string bytes(dense_bytes_, '\0');
  Index from = 0;
  for (Index to = 0; to < dense_bytes_; to += width) {
    std::memcpy(&bytes[to], &stored_.bytes[from], width);
    for (Axis& axis : inner_first) {
      from += axis.step;
      if (++axis.place < axis.size) break;
      from -= std::exchange(axis.place, 0) * axis.step;
    }
  }
  // A complex number is two numbers.
  if (is_big_endian_) reverse_each(bytes, stored_.type == "C64" ? width / 2 : width);
  return bytes;
}

Tensor StridedTensor::dense() const {
  Tensor tensor = stored_;
  tensor.bytes = stored_.bytes.substr(0, dense_bytes_);
  if (is_dense()) return tensor;
  const SharedBytes copy = SharedBytes::own(gather());
  stored_.release_pages();
  tensor.bytes = copy.bytes;
  tensor.owner = copy.owner;
  tensor.is_mapped = false;
  return tensor;
}

}  // namespace retain::detail
