#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/memory.hpp"
#include "retain/spec.hpp"
#include "retain/types.hpp"

namespace retain::detail {

using Dims = std::vector<Index>;
using AlignedBytes = std::vector<char, CacheLineAllocator<char>>;

Index element_count(const Dims& dims);
/// As "[2, 3]".
std::string to_string(const Dims& dims);

/// A dense little-endian array from a file. It keeps its memory alive.
struct Tensor {
  std::string label;  ///< "FILE: tensor NAME", to start messages with.
  std::string type;   ///< As safetensors spells it ("F32", "I64"…), or the name of a packing.
  Dims dims;
  std::string_view bytes;
  std::shared_ptr<const void> owner;
  bool is_mapped = false;  ///< Whether the bytes lie in a mapped file.

  Index size() const { return element_count(dims); }
  void require_dims(const Dims& expected) const;

  /// The type, if kernels can read it.
  std::optional<DType> dtype() const;
  /// Itself if kernels can read it in place, and otherwise a float32 copy.
  Tensor readable() const;
  /// Takes mapped bytes out of resident memory, until they are next read.
  void release_pages() const;

  // Copies. Each throws Error if the type is not of its kind.
  std::vector<double> doubles() const;
  std::vector<float> floats() const;
  std::vector<Index> integers() const;
  /// U64 holds Angle's own units, and a floating-point type holds radians.
  std::vector<Angle> angles() const;
};

/// A tensor that owns `values`, rounded to `dtype`.
Tensor make_tensor(std::string label, Dims dims, const std::vector<float>& values,
                   DType dtype = DType::f32);

/// Bytes for each element of a safetensors type, or 0 if there is no such type.
Index element_bytes(std::string_view type);

}  // namespace retain::detail
