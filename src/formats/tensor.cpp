#include "formats/tensor.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numeric>

#include "base/fail.hpp"
#include "base/files/file.hpp"
#include "base/memory.hpp"

namespace retain::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

/// Reads with memcpy, as a file need not align its tensors.
template <class Stored, class Result, class Through = Result>
std::vector<Result> convert(std::string_view bytes) {
  std::vector<Result> values(bytes.size() / sizeof(Stored));
  for (std::size_t i = 0; i < values.size(); ++i) {
    Stored stored;
    std::memcpy(&stored, bytes.data() + i * sizeof stored, sizeof stored);
    values[i] = static_cast<Result>(static_cast<Through>(stored));
  }
  return values;
}

template <class Result>
std::vector<Result> reals(const Tensor& tensor) {
  if (tensor.type == "F64") return convert<double, Result>(tensor.bytes);
  if (tensor.type == "F32") return convert<float, Result>(tensor.bytes);
  if (tensor.type == "BF16") return convert<BFloat16, Result, float>(tensor.bytes);
  if (tensor.type == "F16") return convert<Float16, Result, float>(tensor.bytes);
  fail(tensor.label, " is ", tensor.type, ", but must be F64, F32, BF16 or F16");
}

template <class T>
Tensor own(std::string label, const char* type, Dims dims, const std::vector<float>& values) {
  const auto stored = std::make_shared<const std::vector<T>>(values.begin(), values.end());
  const std::string_view bytes(reinterpret_cast<const char*>(stored->data()),
                               stored->size() * sizeof(T));
  return {std::move(label), type, std::move(dims), bytes, stored};
}

}  // namespace

std::string to_string(const Dims& dims) {
  std::string text;
  for (const Index dim : dims) text += concat(text.empty() ? "" : ", ", dim);
  return "[" + text + "]";
}

Index element_count(const Dims& dims) {
  return std::reduce(dims.begin(), dims.end(), Index{1}, std::multiplies());
}

void Tensor::require_dims(const Dims& expected) const {
  if (dims != expected) fail(label, " is ", to_string(dims), ", but must be ", to_string(expected));
}

std::optional<DType> Tensor::dtype() const {
  if (type == "F32") return DType::f32;
  if (type == "BF16") return DType::bf16;
  if (type == "F16") return DType::f16;
  return std::nullopt;
}

Tensor Tensor::readable() const {
  const DType element = dtype().value_or(DType::f32);
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(element) == 0;
  if (dtype() && is_aligned) return *this;
  Tensor copy = make_tensor(label, dims, floats(), element);
  release_pages();
  return copy;
}

void Tensor::release_pages() const {
  if (is_mapped) release_mapped(bytes);
}

std::vector<double> Tensor::doubles() const { return reals<double>(*this); }
std::vector<float> Tensor::floats() const { return reals<float>(*this); }

std::vector<Index> Tensor::integers() const {
  if (type == "I64" || type == "U64") return convert<std::int64_t, Index>(bytes);
  if (type == "I32") return convert<std::int32_t, Index>(bytes);
  if (type == "U32") return convert<std::uint32_t, Index>(bytes);
  if (type == "I16") return convert<std::int16_t, Index>(bytes);
  if (type == "U16") return convert<std::uint16_t, Index>(bytes);
  if (type == "I8") return convert<std::int8_t, Index>(bytes);
  if (type == "U8") return convert<std::uint8_t, Index>(bytes);
  fail(label, " is ", type, ", but must be of an integer type such as I64");
}

std::vector<Angle> Tensor::angles() const {
  if (type == "U64") return convert<Angle, Angle>(bytes);
  std::vector<Angle> angles;
  for (const double radians : doubles()) {
    require(std::isfinite(radians), label, " holds ", radians, ", but an angle must be finite");
    angles.push_back(Angle::from_radians(radians));
  }
  return angles;
}

Tensor make_tensor(std::string label, Dims dims, const std::vector<float>& values, DType dtype) {
  if (dtype == DType::bf16) return own<BFloat16>(std::move(label), "BF16", std::move(dims), values);
  if (dtype == DType::f16) return own<Float16>(std::move(label), "F16", std::move(dims), values);
  return own<float>(std::move(label), "F32", std::move(dims), values);
}

Index element_bytes(std::string_view type) {
  if (type == "F64" || type == "I64" || type == "U64" || type == "C64") return 8;
  if (type == "F32" || type == "I32" || type == "U32") return 4;
  if (type == "F16" || type == "BF16" || type == "I16" || type == "U16") return 2;
  if (type == "I8" || type == "U8" || type == "BOOL" || type.starts_with("F8_")) return 1;
  return 0;
}

}  // namespace retain::detail
