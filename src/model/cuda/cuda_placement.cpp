#include "model/cuda/cuda_placement.hpp"

#include <utility>

#include "model/cuda/memories.hpp"
#include "model/model_data.hpp"
#include "retain/stream.hpp"

namespace retain::detail {
namespace {

using cuda::detail::ResidentModel;

static_assert(Stream::kTokensPerPass <= cuda::detail::kSpareRows);

/// Copies to the device all of a model that is not there yet.
class Uploader {
 public:
  Uploader(const ResidentModel& before, const ModelData& model)
      : before_(before),
        resident_{.device = before.device,
                  .parameters = before.parameters.matrices(),
                  .idle = before.idle} {
    ResidentModel::require_current(before.device.index);
    for (const NamedMatrix& matrix : model.matrices) {
      resident_.parameters.add(weights_of(matrix.tensor));
      matrix.tensor.release_pages();
    }
    model.files.require_unchanged();
    add(model.input, model.embedding_norm, model.final_norm, model.head);
    for (const Layer& layer : model.layers) add(layer.mixer_norm, layer.ffn_norm, layer.ffn);
    model.for_each_mixer([&](const Mixer& mixer) { add(mixer); });
  }

  ResidentModel take() { return std::move(resident_); }

 private:
  template <class... Parts>
  void add(const Parts&... parts) {
    (add_part(parts), ...);
  }

  template <class Number>
  void add_part(const std::vector<Number>& vector) {
    resident_.parameters.add(std::span<const Number>(vector));
  }
  template <class Part>
  void add_part(const std::optional<Part>& part) {
    if (part) add(*part);
  }
  void add_part(const Linear& linear) { add(linear.bias); }
  void add_part(const Norm& norm) { add(norm.weight, norm.bias); }
  void add_part(const Convolution& convolution) { add(convolution.weight, convolution.bias); }
  void add_part(const Projection& way) { add(way.linear, way.convolution); }
  void add_part(const DecayGate& gate) { add(gate.step, gate.rule.rates); }
  void add_part(const FeedForward& ffn) { add(ffn.gate, ffn.up, ffn.inner_norm, ffn.down); }
  void add_part(const Mixer& mixer) {
    add(mixer.query, mixer.key, mixer.value, mixer.query_norm, mixer.key_norm, mixer.decay,
        mixer.beta, mixer.log_gammas, mixer.skip, mixer.head_norm, mixer.gate, mixer.output);
    if (const Retention* op = mixer.op->retention()) {
      // The layer is its chunk offset.
      add_operator(&ResidentModel::retention, op, op->spec(), mixer.place.layer);
    } else {
      add_operator(&ResidentModel::attention, mixer.op->attention(), *mixer.op->attention());
    }
  }

  template <class Op, class Resident, class... Arguments>
  void add_operator(std::map<const Op*, std::shared_ptr<const Resident>> ResidentModel::*table,
                    const Op* op, const Arguments&... arguments) {
    const auto known = (before_.*table).find(op);
    (resident_.*table)[op] =
        known != (before_.*table).end() ? known->second : std::make_shared<Resident>(arguments...);
  }

  const ResidentModel& before_;
  ResidentModel resident_;
};

class CudaPlacement final : public Placement {
 public:
  explicit CudaPlacement(ResidentModel resident) : resident_(std::move(resident)) {}

  Backend backend() const override { return Backend::cuda; }
  std::string device_name() const override { return resident_.device.name; }
  double memory_bytes() const override {
    return static_cast<double>(resident_.device.memory_bytes);
  }
  std::shared_ptr<const Placement> for_copy(const ModelData& copy) const override {
    return std::make_shared<CudaPlacement>(Uploader(resident_, copy).take());
  }

  std::unique_ptr<Device> open_device() const override {
    return cuda::detail::open_device(resident_);
  }

  std::unique_ptr<MixerMemory> make_memory(const Mixer& mixer, Index undo,
                                           const std::optional<Reach>& reach) const override {
    if (const Retention* op = mixer.op->retention()) {
      return std::make_unique<CudaState>(
          cuda::detail::DeviceState(resident_.retention.at(op), undo));
    }
    const Attention* op = mixer.op->attention();
    return std::make_unique<CudaCache>(cuda::detail::DeviceCache(
        resident_.attention.at(op), reach.value_or(Reach::of(op->options())), undo,
        mixer.op->is_narrow()));
  }
  std::unique_ptr<MixerMemory> make_tail(Index width, Index taps, Index undo) const override {
    return std::make_unique<CudaTail>(cuda::detail::DeviceTail(width, taps, undo));
  }
  std::unique_ptr<PlacedFloats> make_floats(Index count) const override {
    return std::make_unique<CudaFloats>(resident_.device.index, count);
  }

 private:
  ResidentModel resident_;
};

}  // namespace

std::shared_ptr<const Placement> empty_cuda_placement() {
  return std::make_shared<CudaPlacement>(ResidentModel{cuda::detail::describe_device()});
}

}  // namespace retain::detail
