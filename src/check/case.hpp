// A case is one operator with inputs for a batch of streams, and perhaps somebody else's results.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "io/tensor.hpp"
#include "retain/retention.hpp"

namespace retain::detail {

enum class Preset { xpos_retention, retnet, xpos, rope };

/// Whatever is set here overrides the file.
struct CaseOptions {
  std::optional<Preset> preset = {};
  std::optional<double> scale_base = {};
  std::optional<PairLayout> layout = {};
  std::optional<double> scale = {};
  std::optional<Index> rotary_dim = {};
  std::optional<DType> dtype = {};  ///< q, k and v are rounded to it.
  std::optional<std::string> op = {};
  std::uint64_t position = 0;
  std::map<std::string, Tensor> tensors = {};
};

struct RandomCase {
  Shape shape;
  Index streams = 1;
  Index tokens = 0;
  std::uint64_t seed = 0;
};

/// Throws Error for sizes that would end with the system killing the process. The estimate is low.
void require_memory(const Shape& shape, Index streams, Index tokens, Index result_copies = 1);

struct Case {
  Retention op;
  Tensor q, k, v;  ///< [B, heads, T, channels], readable in place
  std::uint64_t position = 0;
  std::vector<float> initial_state = {};  ///< [B, H, Dk, Dv], or empty
  std::optional<Tensor> expected = {};
  std::optional<Tensor> expected_state = {};
  bool is_zero_mean = false;

  static Case load(const std::filesystem::path& path, const CaseOptions& options = {});
  /// Standard normal inputs.
  static Case random(const RandomCase& request, const CaseOptions& options = {});

  Index streams() const { return q.dims[0]; }
  Index tokens() const { return q.dims[2]; }
  Dims output_dims() const;
  Dims state_dims() const;

  /// One stream of q, k or v.
  static View view(const Tensor& tensor, Index stream);
  std::span<const float> initial_matrix(Index stream) const;
};

}  // namespace retain::detail
