#include "backend/cuda/resident_operator.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include "base/memory.hpp"
#include "ops/spec.hpp"

namespace retain::cuda::detail {
namespace {

template <class T>
const T* put(const ContextData& context, const std::vector<T>& table, DeviceMemory& memory) {
  memory = allocate(table.size() * sizeof(T));
  upload(context.stream, memory.get(), table.data(), table.size() * sizeof(T));
  return reinterpret_cast<const T*>(memory.get());
}

/// Exponents reach half a chunk each way from its centre. One token alone needs none.
int longest_chunk(std::span<const float> log_decay) {
  const double steepest = std::abs(*std::ranges::min_element(log_decay));
  if (steepest * gpu::kLongestTile / 2 <= gpu::kMostLogFactor) return gpu::kLongestTile;
  return 2 * static_cast<int>(gpu::kMostLogFactor / steepest) + 1;
}

gpu::Record record_for(const gpu::Call& call) {
  const auto in_pieces = [](int floats) { return (floats + 3) / 4 * 4; };  // Of 16 bytes.
  const int key = in_pieces(call.value_dim);
  const int gate = key + in_pieces(2 * call.pairs);
  const int gate_floats = in_pieces(call.gate_dim);
  // Each starts a sector of 32 bytes.
  return {key, gate, gate_floats, (gate + gate_floats + 7) / 8 * 8};
}

}  // namespace

bool suits_tensor_cores(const Spec& spec, DType dtype) {
  if (!retain::detail::is_gated(spec)) return dtype != DType::f32;
  // Rounding float16 to bfloat16 would cost the delta rule its precision.
  return dtype == DType::bf16 && spec.gate != Gate::channel &&
         spec.shape.key_dim <= gpu::kMostGatedKeyDim && retain::detail::split_pairs(spec) == 0 &&
         std::ranges::all_of(spec.theta, [](Angle theta) { return theta.units == 0; }) &&
         std::ranges::all_of(spec.log_decay, [](double log) { return log == 0; });
}

ResidentOperator::ResidentOperator(const ContextData& context, Spec resolved,
                                   AttentionOptions attention)
    : spec(std::move(resolved)), options(std::move(attention)), device(context.device.index) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    suits_tensor_cores_in[static_cast<int>(dtype)] = suits_tensor_cores(spec, dtype);
  }
  const Shape& shape = spec.shape;
  call.heads = static_cast<int>(shape.heads);
  call.group = static_cast<int>(shape.heads / *shape.kv_heads);
  call.query_group = static_cast<int>(shape.heads / shape.query_heads());
  call.key_group = static_cast<int>(shape.heads / shape.key_heads());
  call.gate_dim = static_cast<int>(spec.gate_dim());
  call.pairs = static_cast<int>(shape.key_dim / 2);
  call.split_pairs = static_cast<int>(retain::detail::split_pairs(spec));
  call.value_dim = static_cast<int>(shape.value_dim);
  call.scale = static_cast<float>(*spec.scale);
  call.matrix_floats = shape.key_dim * retain::detail::round_up(shape.value_dim, gpu::kPanel);
  call.record = record_for(call);
  call.slot_floats =
      shape.heads * (call.matrix_floats + Index{gpu::kPendingRows} * call.record.floats);
  call.chunk_tokens = gpu::kGridChunk;
  call.most_fma_tokens = gpu::kAll;

  std::vector<std::uint64_t> angles(spec.theta.size());
  std::ranges::transform(spec.theta, angles.begin(), &Angle::units);
  std::vector<float> decays(spec.log_decay.size());
  std::ranges::transform(spec.log_decay, decays.begin(), [](double log) {
    return static_cast<float>(std::max(log, retain::detail::kSteepestLogDecay));
  });
  std::vector<int> chunks(shape.heads);
  for (Index head = 0; head < shape.heads; ++head) {
    chunks[head] = longest_chunk(std::span(decays).subspan(head * call.pairs, call.pairs));
  }
  std::vector<float> slopes(options.alibi_slopes.begin(), options.alibi_slopes.end());
  slopes.resize(shape.heads);
  call.tables = {put(context, angles, theta), put(context, decays, log_decay),
                 put(context, chunks, chunk), put(context, slopes, slope)};
}

}  // namespace retain::cuda::detail
