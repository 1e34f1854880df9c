// What the parts of retain._native share. That module only computes: the Python files in retain/
// check types, allocate results and give it the shape of a Python library.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstddef>
#include <filesystem>
#include <span>
#include <utility>
#include <vector>

#include "base/fail.hpp"
#include "retain/context.hpp"
#include "retain/retention.hpp"

namespace retain::python {

namespace nb = nanobind;

using detail::require;
using Path = std::filesystem::path;
using Released = nb::call_guard<nb::gil_scoped_release>;

void bind_operators(nb::module_& module);
void bind_cuda(nb::module_& module);
void bind_models(nb::module_& module);
void bind_sessions(nb::module_& module);
void bind_frames(nb::module_& module);
void bind_scheduler(nb::module_& module);
void bind_openai(nb::module_& module);
void bind_check(nb::module_& module);

/// The calling thread's own, with as many threads as `set_num_threads` has asked for.
Context& thread_context();

// [streams, heads, tokens, channels]. NumPy's bfloat16 cannot be exported, and comes as uint16.
using Input = nb::ndarray<nb::ro, nb::ndim<4>>;
using Output = nb::ndarray<nb::ndim<4>>;

using Floats = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
using Tokens = nb::ndarray<const Token, nb::c_contig, nb::device::cpu>;
using MutableFloats = nb::ndarray<float, nb::c_contig, nb::device::cpu>;

template <class Array>
std::span<typename Array::Scalar> span_of(const Array& array) {
  return {array.data(), array.size()};
}

inline std::span<const std::byte> span_of(const nb::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

inline nb::bytes to_bytes(const std::vector<std::byte>& bytes) {
  return nb::bytes(bytes.data(), bytes.size());
}

template <class Array>
auto view_of(const Array& array, Index stream) {
  using Void = typename Array::Scalar;  // NOLINT(*-typename): Clang 14 needs it.
  using Byte = std::conditional_t<Array::ReadOnly, const std::byte, std::byte>;
  const bool is_ieee = array.dtype().code == static_cast<int>(nb::dlpack::dtype_code::Float);
  const DType dtype = array.itemsize() == 4 ? DType::f32 : is_ieee ? DType::f16 : DType::bf16;
  const std::int64_t* size = array.shape_ptr();
  const Index offset = stream * array.stride(0) * static_cast<Index>(array.itemsize());
  return BasicView<Void>(static_cast<Byte*>(array.data()) + offset, dtype,
                         {size[1], size[2], size[3]},
                         {array.stride(1), array.stride(2), array.stride(3)});
}

/// From g and β, in that order, without the one that `spec` does not ask for.
inline Gates gates_of(const Spec& spec, const std::vector<Input>& arrays, Index stream) {
  const std::size_t beta = spec.gate != Gate::none ? 1 : 0;
  return {beta > 0 ? view_of(arrays.at(0), stream) : View(),
          spec.delta_rule ? view_of(arrays.at(beta), stream) : View()};
}

/// A value that one thread at a time may use. The GIL protects the mark, and the mark protects the
/// value while the GIL is released.
template <class T>
struct Exclusive {
  T value;
  const char* name;
  bool is_busy = false;

  /// For as long as the caller holds the GIL.
  T& get() {
    require(!is_busy, "the ", name, " is in use by another thread");
    return value;
  }
};

/// Keeps other threads from some values until it ends. Make and destroy it with the GIL held.
class Claim {
 public:
  Claim() = default;
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() {
    for (bool* mark : marks_) *mark = false;
  }

  template <class T>
  T& add(Exclusive<T>& exclusive) {
    T& value = exclusive.get();
    *marks_.emplace_back(&exclusive.is_busy) = true;
    return value;
  }

 private:
  std::vector<bool*> marks_;
};

/// Calls `work` on the value with the GIL released.
template <class T, class Work>
auto without_gil(Exclusive<T>& exclusive, const Work& work) {
  Claim claim;
  T& value = claim.add(exclusive);
  const nb::gil_scoped_release released;
  return work(value);
}

}  // namespace retain::python
