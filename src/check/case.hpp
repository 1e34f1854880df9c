// A case is one operator with inputs for a batch of streams, and perhaps somebody else's results.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/tensor.hpp"
#include "ops/spec.hpp"
#include "retain/case.hpp"

namespace retain::detail {

inline double real(Index count) { return static_cast<double>(count); }

/// Input that tells right from wrong has at least so many.
constexpr Index kOrdinaryTokens = 16;

struct Case {
  Spec spec;                                       ///< Resolved.
  std::optional<AttentionOptions> attention = {};  ///< Empty for retention.
  Tensor q = {}, k = {}, v = {};                   ///< [B, heads, T, channels], readable in place
  std::uint64_t position = 0;
  std::vector<float> initial_state = {};  ///< [B, H, Dk, Dv], or empty
  std::optional<Tensor> expected = {};
  std::optional<Tensor> expected_state = {};
  bool is_zero_mean = false;
  Axes stored_axes = Axes::bhtd;    ///< As its file had them.
  std::optional<Tensor> g = {};     ///< [B, H, T, Spec::gate_dim()], if the spec has a gate
  std::optional<Tensor> beta = {};  ///< [B, H, T, 1], for the delta rule
  /// If q and k have been through the L2 norm, what they were before it.
  std::optional<Tensor> raw_q = {}, raw_k = {};

  // Both throw Error if the arguments do not fit one another.
  static Case of(const Spec& spec, const std::optional<AttentionOptions>& attention,
                 const CheckInput& input);
  static Case of(const Spec& spec, const std::optional<AttentionOptions>& attention,
                 const RandomCheckInput& input);

  Index streams() const { return q.dims[0]; }
  Index tokens() const { return q.dims[2]; }
  Dims output_dims() const;
  Dims state_dims() const;
  bool has_16_bit_input() const;
  bool turns() const;  ///< Whether any θ is not 0.
  /// Throws Error, saying where, if q, k, v or the initial state has a NaN or an infinity, or a
  /// gate is out of range.
  void require_finite() const;
  /// Ends what is said of input that cannot tell right from wrong.
  std::string better_input() const;

  /// One stream of q, k or v.
  static View view(const Tensor& tensor, Index stream);
  Gates gates(Index stream) const;
  std::span<const float> initial_matrix(Index stream) const;

  /// Tokens [first, first + count) of the leading `stream_count` streams, at their own position.
  /// It has no results, and a state only if it starts at the start.
  Case excerpt(Index first, Index count, Index stream_count) const;
  /// The same with other values, in float32: [B, kv_heads, T, `channels`].
  Case with_values(const std::vector<float>& values, Index channels) const;
  /// The same with a copy of q and k for each head that shares them, in float32.
  Case without_shared_queries() const;

  /// As "retention, 2 streams × 4 heads of 64×64 × 512 tokens, F32".
  std::string describe() const;
};

/// Throws Error for sizes that would end with the system killing the process. The estimate is low.
void require_memory(const Shape& shape, Index streams, Index tokens, Index result_copies = 1);

/// The first of [B, heads, rows, channels] values that is not from `least` to `most`, as "inf at
/// [0, 1, 2, 3] (stream, head, token, channel)", in the order of `axes`. `row` names the third
/// axis, and the fourth may be missing.
std::optional<std::string> find_outside(float least, float most, const std::vector<float>& values,
                                        const Dims& dims, const char* row, Axes axes);
std::optional<std::string> find_non_finite(const std::vector<float>& values, const Dims& dims,
                                           const char* row, Axes axes = Axes::bhtd);

/// [A, B, C, D] as [A, C, B, D].
Tensor swap_middle_axes(const Tensor& tensor);

// For arrays of [B, heads, T, channels].
/// A copy in which tokens [first, last) are multiplied by `factor`.
Tensor change_tokens(const Tensor& tensor, Index first, Index last, float factor);
/// Those tokens alone.
std::vector<float> tokens_of(const std::vector<float>& values, const Dims& dims, Index first,
                             Index last);

}  // namespace retain::detail
