#include "backend/cuda/context.hpp"

namespace retain::cuda {

using detail::ContextData;
using detail::live;

namespace {

/// The most of a matrix that the blocks on one multiprocessor hold. A call is cut into segments
/// only until every multiprocessor has work, so this is room for all of them.
constexpr Index kFloatsPerMultiprocessor = Index{256} * 128;

}  // namespace

std::string detail::take_refusal(StreamHandle stream, void* mark) {
  unsigned refused = 0;
  download(stream, &refused, mark, sizeof refused);
  if (refused == 0) return {};
  clear(stream, mark, sizeof refused);
  const std::string gate = "a g that is positive or NaN";
  const std::string beta = "a beta that is not from 0 to 2";
  return refused == gpu::kBadGate ? gate : refused == gpu::kBadBeta ? beta : gate + " and " + beta;
}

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
  data_->refused = detail::allocate(sizeof(unsigned));
  detail::clear(stream, data_->refused.get(), sizeof(unsigned));
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

const std::string& Context::device_name() const { return live(data_, "context").device.name; }

void Context::set_stream(StreamHandle stream) { live(data_, "context").stream = stream; }

void Context::synchronize() const {
  const ContextData& data = live(data_, "context");
  if (!data.may_refuse) return detail::synchronize(data.stream);
  const std::string cause = detail::take_refusal(data.stream, data.refused.get());
  detail::require(cause.empty(), "retention: a stream with no state was given ", cause,
                  ", and its outputs are NaN");
}

}  // namespace retain::cuda
