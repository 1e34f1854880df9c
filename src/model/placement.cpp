#include "model/placement.hpp"

#include <algorithm>

#include "base/files/machine_memory.hpp"
#include "model/mixers/convolution_memory.hpp"
#include "model/model_data.hpp"

namespace retain::detail {
namespace {

class HostFloats final : public PlacedFloats {
 public:
  explicit HostFloats(Index count) : floats_(count) {}

  std::unique_ptr<PlacedFloats> clone() const override {
    return std::make_unique<HostFloats>(*this);
  }
  void assign(const PlacedFloats& other) override {
    floats_ = static_cast<const HostFloats&>(other).floats_;
  }

  float* data() override { return floats_.data(); }
  void read(Index first, std::span<float> floats) const override {
    std::copy_n(&floats_[first], floats.size(), floats.begin());
  }
  std::span<const float> show(Index first, Index count) override {
    return std::span(floats_).subspan(first, count);
  }
  void write(Index first, std::span<const float> floats) override {
    std::ranges::copy(floats, &floats_[first]);
  }
  void clear(Index first, Index count) override { std::fill_n(&floats_[first], count, 0.0F); }

 private:
  AlignedFloats floats_;
};

}  // namespace

double Placement::memory_bytes() const { return machine_memory_bytes(); }

std::shared_ptr<const Placement> Placement::for_copy(const ModelData& copy) const {
  return copy.placement;
}

std::unique_ptr<Device> Placement::open_device() const { return nullptr; }

std::unique_ptr<MixerMemory> Placement::make_memory(const Mixer& mixer, Index undo,
                                                    const std::optional<Reach>& reach) const {
  return mixer.op->make_memory(undo, reach);
}

std::unique_ptr<MixerMemory> Placement::make_tail(Index width, Index taps, Index undo) const {
  return std::make_unique<ConvolutionMemory>(width, taps, undo);
}

std::unique_ptr<PlacedFloats> Placement::make_floats(Index count) const {
  return std::make_unique<HostFloats>(count);
}

}  // namespace retain::detail
