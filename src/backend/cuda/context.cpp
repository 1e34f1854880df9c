#include "backend/cuda/context.hpp"

namespace retain::cuda {

using detail::ContextData;
using detail::live;

namespace {

/// The most of a matrix that the blocks on one multiprocessor hold. A call is cut into segments
/// only until every multiprocessor has work, so this is room for all of them.
constexpr Index kFloatsPerMultiprocessor = Index{256} * 128;

}  // namespace

ContextData& ContextData::of(Context& context) {
  ContextData& data = live(context.data_, "context");
  const int current = current_device();
  require(current == data.device.index, "cuda: the context is for device ", data.device.index,
          ", but the current one is ", current);
  return data;
}

Context::Context(StreamHandle stream) : data_(std::make_unique<ContextData>()) {
  data_->device = detail::open_device();
  data_->stream = stream;
  data_->scratch_floats = data_->device.multiprocessors * kFloatsPerMultiprocessor;
  data_->scratch = detail::allocate(data_->scratch_floats * sizeof(float));
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

const std::string& Context::device_name() const { return live(data_, "context").device.name; }

void Context::set_stream(StreamHandle stream) { live(data_, "context").stream = stream; }

void Context::synchronize() const { detail::synchronize(live(data_, "context").stream); }

}  // namespace retain::cuda
