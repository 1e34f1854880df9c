#include "ops/views.hpp"

#include <array>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "base/fail.hpp"

namespace retain::detail {
namespace {

/// Whether each axis steps over all that the finer ones cover. Slicing, transposing and reversing a
/// dense array keep that true.
bool has_distinct_elements(const MutableView& view) {
  std::array<std::pair<Index, Index>, 3> axes = {
      {{std::abs(view.strides.channel), view.extents.channels},
       {std::abs(view.strides.token), view.extents.tokens},
       {std::abs(view.strides.head), view.extents.heads}}};
  // std::sort would add kilobytes to every program.
  for (const int i : {0, 1, 0}) {
    if (axes[i + 1] < axes[i]) std::swap(axes[i], axes[i + 1]);
  }
  Index covered = 0;
  for (const auto& [stride, extent] : axes) {
    if (extent > 1 && stride <= covered) return false;
    covered += stride * (extent - 1);
  }
  return true;
}

}  // namespace

void validate_view(const char* operation, const char* name, const View& view, Extents expected) {
  const Extents& actual = view.extents;
  require(actual == expected, operation, ": ", name, " is [", actual.heads, ", ", actual.tokens,
          ", ", actual.channels, "], but [heads, tokens, channels] must be [", expected.heads, ", ",
          expected.tokens, ", ", expected.channels, "]");
  require(view.dtype == DType::f32 || view.dtype == DType::bf16 || view.dtype == DType::f16,
          operation, ": ", name, " has no valid dtype");
  if (actual.tokens == 0) return;
  require(view.data != nullptr, operation, ": ", name, " is null");
  require(reinterpret_cast<std::uintptr_t>(view.data) % size_of(view.dtype) == 0, operation, ": ",
          name, " is not aligned to its ", size_of(view.dtype), "-byte elements");
}

void validate_inputs(const char* operation, const Shape& shape, const View& q, const View& k,
                     const View& v) {
  const Index tokens = q.extents.tokens;
  require(tokens >= 0, operation, ": q has ", tokens, " tokens");
  validate_view(operation, "q", q, {shape.query_heads(), tokens, shape.key_dim});
  validate_view(operation, "k", k, {shape.key_heads(), tokens, shape.key_dim});
  validate_view(operation, "v", v, {shape.value_heads(), tokens, shape.value_dim});
}

void validate_views(const char* operation, const Shape& shape, const View& q, const View& k,
                    const View& v, const MutableView& out) {
  const Index tokens = q.extents.tokens;
  validate_inputs(operation, shape, q, k, v);
  validate_view(operation, "out", out, {shape.heads, tokens, shape.value_dim});
  if (tokens == 0) return;
  require(has_distinct_elements(out), operation, ": the strides of out make it overlap itself");
  require(out.data != q.data && out.data != k.data && out.data != v.data, operation,
          ": out overlaps an input");
}

cpu::Head describe_rows(const PreparedSpec& prepared, const View& q, const View& k, const View& v,
                        const MutableView& out, Index head) {
  const Shape& shape = prepared.spec().shape;
  const auto shared = [&](const View& view, Index heads) {
    return rows_of(view, heads == shape.heads ? head : head / (shape.heads / heads));
  };
  return {.shape = prepared.head_shape(),
          .tables = prepared.tables(head),
          .state = {},
          .q = shared(q, shape.query_heads()),
          .k = shared(k, shape.key_heads()),
          .v = shared(v, shape.value_heads()),
          .out = rows_of(out, head),
          .tokens = q.extents.tokens,
          .position = 0,
          .scratch = nullptr,
          .g = {},
          .beta = {},
          .pending = 0,
          .next = nullptr};
}

}  // namespace retain::detail
