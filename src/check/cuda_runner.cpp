#include <algorithm>
#include <iterator>

#include "backend/cuda/resident_operator.hpp"
#include "base/memory.hpp"
#include "check/runner.hpp"
#include "ops/spec.hpp"

namespace retain::detail {
namespace {

using cuda::detail::DeviceMemory;

/// What the two operators' runs share: the case's arrays on the device, and a float32 output.
class CudaRun : public CaseRun {
 public:
  CudaRun(cuda::Context& context, const Case& inputs)
      : CaseRun(inputs), context(context), inputs(inputs) {
    all_.streams = inputs.streams();
    all_.q = copy_of(inputs.q, all_.strides.q);
    all_.k = copy_of(inputs.k, all_.strides.k);
    all_.v = copy_of(inputs.v, all_.strides.v);
    if (inputs.g) all_.gates.g = copy_of(*inputs.g, all_.strides.g);
    if (inputs.beta) all_.gates.beta = copy_of(*inputs.beta, all_.strides.beta);
    all_.out = make_array(inputs.output_dims(), DType::f32, all_.strides.out);
  }

  void wait() override { context.synchronize(); }

  std::vector<float> output() override {
    std::vector<float> values(element_count(inputs.output_dims()));
    cuda::detail::download(nullptr, values.data(), all_.out.data, values.size() * sizeof(float));
    return values;
  }

 protected:
  cuda::Batch batch(Index first, Index count) const {
    return {.q = all_.q.slice(first, count),
            .k = all_.k.slice(first, count),
            .v = all_.v.slice(first, count),
            .out = all_.out.slice(first, count),
            .streams = all_.streams,
            .strides = all_.strides,
            .gates = all_.gates.slice(first, count)};
  }

  cuda::Context& context;
  const Case& inputs;

 private:
  /// Of zeros. Returns its first stream.
  MutableView make_array(const Dims& dims, DType dtype, Index& stream_stride) {
    const Index bytes = std::max<Index>(1, element_count(dims)) * size_of(dtype);
    char* data = memory_.emplace_back(cuda::detail::allocate(bytes)).get();
    cuda::detail::clear(nullptr, data, bytes);
    const Extents extents = {dims[1], dims[2], dims[3]};
    stream_stride = extents.heads * extents.tokens * extents.channels;
    return {data, dtype, extents, Strides::heads_first(extents)};
  }

  View copy_of(const Tensor& tensor, Index& stream_stride) {
    const MutableView array = make_array(tensor.dims, *tensor.dtype(), stream_stride);
    cuda::detail::upload(nullptr, array.data, tensor.bytes.data(), tensor.bytes.size());
    return array;
  }

  std::vector<DeviceMemory> memory_;
  cuda::Batch all_;
};

class CudaRetentionRun : public CudaRun {
 public:
  CudaRetentionRun(cuda::Context& context, const Case& inputs)
      : CudaRun(context, inputs),
        on_cpu_(inputs.spec),
        op_(context, on_cpu_),
        state_(context, op_, {std::max<Index>(1, inputs.streams()), inputs.position}) {
    if (inputs.initial_state.empty()) return;
    State initial(on_cpu_);
    for (Index stream = 0; stream < inputs.streams(); ++stream) {
      initial.assign(inputs.initial_matrix(stream), inputs.position);
      state_.upload(context, initial, stream);
    }
  }

  void advance(Index first, Index count, Form form) override {
    op_.run(context, state_, batch(first, count), form);
  }

  std::vector<float> final_state() override {
    std::vector<float> matrices;
    State copy(on_cpu_);
    for (Index stream = 0; stream < inputs.streams(); ++stream) {
      state_.download(context, copy, stream);
      std::ranges::copy(copy.matrix(), std::back_inserter(matrices));
    }
    return matrices;
  }

 private:
  Retention on_cpu_;
  cuda::Retention op_;
  cuda::State state_;
};

class CudaAttentionRun : public CudaRun {
 public:
  CudaAttentionRun(cuda::Context& context, const Case& inputs)
      : CudaRun(context, inputs),
        op_(context, Attention(inputs.spec, within_case(*inputs.attention))),
        cache_(context, op_,
               {.slots = std::max<Index>(1, inputs.streams()),
                .position = inputs.position,
                .capacity = inputs.tokens(),
                .dtype = inputs.k.dtype() == inputs.v.dtype() ? *inputs.k.dtype() : DType::f32}) {}

  void advance(Index first, Index count, Form) override {
    for (Index slot = 0; first == 0 && has_run_ && slot < cache_.slots(); ++slot) {
      cache_.reset(context, slot, inputs.position);
    }
    op_.run(context, cache_, batch(first, count));
    has_run_ = true;
  }

  std::vector<float> final_state() override { return {}; }

 private:
  /// A longer block or more kept tokens would show no more, and their cache might not fit.
  AttentionOptions within_case(AttentionOptions options) const {
    options.block = std::min(options.block, inputs.tokens() + 1);
    options.keep = std::min(options.keep, inputs.tokens());
    return options;
  }

  cuda::Attention op_;
  cuda::Cache cache_;
  bool has_run_ = false;
};

class CudaRunner : public Runner {
 public:
  std::string name() const override { return "cuda"; }
  std::string describe() const override { return "cuda, " + context_.device_name(); }
  bool rounds_operands(const Case& inputs) const override {
    if (!is_gated(inputs.spec)) return inputs.has_16_bit_input();
    return cuda::detail::suits_tensor_cores(inputs.spec, inputs.q.dtype().value_or(DType::f32));
  }

  std::unique_ptr<CaseRun> start(const Case& inputs) override {
    if (inputs.attention) return std::make_unique<CudaAttentionRun>(context_, inputs);
    return std::make_unique<CudaRetentionRun>(context_, inputs);
  }

 private:
  cuda::Context context_;
};

}  // namespace

std::unique_ptr<Runner> make_cuda_runner() { return std::make_unique<CudaRunner>(); }

}  // namespace retain::detail
