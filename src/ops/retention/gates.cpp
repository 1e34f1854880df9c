#include "ops/retention/gates.hpp"

#include <limits>

#include "base/fail.hpp"
#include "ops/views.hpp"

namespace retain::detail {
namespace {

void validate_presence(const char* name, const View& view, Extents expected, const char* option) {
  const bool is_given = view.data != nullptr || view.extents != Extents{};
  if (expected.channels == 0) {
    require(!is_given, "retention: ", name, " is given, but the spec has no ", option);
  } else if (is_given || expected.tokens > 0) {
    require(is_given, "retention: ", name, " is missing, but the spec has a ", option);
    validate_view("retention", name, view, expected);
  }
}

float number_at(const View& view, Index offset) {
  if (view.dtype == DType::f32) return static_cast<const float*>(view.data)[offset];
  return view.dtype == DType::bf16
             ? static_cast<float>(static_cast<const BFloat16*>(view.data)[offset])
             : static_cast<float>(static_cast<const Float16*>(view.data)[offset]);
}

/// With no early exit, so that the compiler vectorises it.
bool are_within(const float* values, Index count, float least, float most) {
  int misses = 0;
  for (Index i = 0; i < count; ++i) {
    misses |= static_cast<int>(!(values[i] >= least)) | static_cast<int>(values[i] > most);
  }
  return misses == 0;
}

/// `stream` is −1 if there is only one.
void require_range(const char* name, const View& view, float least, float most, const char* rule,
                   Index stream) {
  const auto [heads, tokens, channels] = view.extents;
  // A model has one number for each head, and a token's lie side by side.
  const bool are_heads_dense = view.dtype == DType::f32 && channels == 1 && view.strides.head == 1;
  const bool is_dense = view.dtype == DType::f32 && view.strides.channel == 1 && channels > 1;
  const auto* floats = static_cast<const float*>(view.data);
  Index good_tokens = 0;
  while (are_heads_dense && good_tokens < tokens &&
         are_within(floats + good_tokens * view.strides.token, heads, least, most)) {
    ++good_tokens;
  }
  for (Index head = 0; head < heads; ++head) {
    for (Index token = good_tokens; token < tokens; ++token) {
      const Index row = head * view.strides.head + token * view.strides.token;
      if (is_dense && are_within(floats + row, channels, least, most)) continue;
      for (Index channel = 0; channel < channels; ++channel) {
        const float value = number_at(view, row + channel * view.strides.channel);
        if (value >= least && value <= most) continue;
        fail("retention: ", name, " is ", format_number(value, 'g', 8), " at ",
             stream >= 0 ? concat("stream ", stream, ", ") : "", "head ", head, ", token ", token,
             channels > 1 ? concat(", channel ", channel) : "", ", but ", rule);
      }
    }
  }
}

}  // namespace

void validate_gate_views(const Spec& spec, const Gates& gates, Index tokens) {
  const Index heads = spec.shape.heads;
  validate_presence("g", gates.g, {heads, tokens, spec.gate_dim()}, "gate");
  validate_presence("beta", gates.beta, {heads, tokens, spec.delta_rule ? 1 : 0}, "delta rule");
}

void validate_gate_values(std::span<const RetentionItem> batch) {
  for (Index i = 0; i < std::ssize(batch); ++i) {
    const Index stream = batch.size() > 1 ? i : -1;
    require_range("g", batch[i].gates.g, -std::numeric_limits<float>::infinity(), 0,
                  "a gate is the logarithm of a decay, and must be at most 0", stream);
    require_range("beta", batch[i].gates.beta, 0, 2, "must be from 0 to 2", stream);
  }
}

}  // namespace retain::detail
