// What a stream remembers, on a GPU. Its state file is the same as on the CPU.
#pragma once

#include <vector>

#include "backend/cuda/device/resident_model.hpp"
#include "backend/cuda/rows/convolution.hpp"
#include "model/mixers/attention_mixer.hpp"
#include "model/mixers/convolution_memory.hpp"
#include "model/mixers/retention_mixer.hpp"
#include "model/placement.hpp"

namespace retain::detail {

class CudaState final : public MemoryOf<CudaState, cuda::detail::DeviceState> {
 public:
  explicit CudaState(cuda::detail::DeviceState state) : MemoryOf(std::move(state)) {}

  void undo(Index tokens) override { held_.undo(tokens); }
  void lend_undo(Index tokens, std::uint64_t /*position*/) override { held_.lend_undo(tokens); }
  void reset() override { held_.reset(); }
  void save(StateWriter& file, const std::string& prefix,
            std::uint64_t /*position*/) const override {
    write_retention(file, prefix, held_.spec(), held_.pending(),
                    [this] { return held_.export_content(); });
  }
  void load(const StateReader& file, const std::string& prefix,
            std::uint64_t /*position*/) override {
    held_.import_content(read_retention(file, prefix, held_.spec()));
  }
};

class CudaCache final : public MemoryOf<CudaCache, cuda::detail::DeviceCache> {
 public:
  explicit CudaCache(cuda::detail::DeviceCache cache) : MemoryOf(std::move(cache)) {}

  void reserve(Index tokens) override { held_.reserve(tokens); }
  void match_size(const MixerMemory& other) override { held_.match_size(held_in(other)); }
  void copy_start(const MixerMemory& other, Index tokens) override {
    held_.copy_first_tokens(held_in(other), tokens);
  }
  void undo(Index tokens) override { held_.undo(tokens); }
  void lend_undo(Index tokens, std::uint64_t /*position*/) override { held_.lend_undo(tokens); }
  void reset() override { held_.reset(); }
  void save(StateWriter& file, const std::string& prefix,
            std::uint64_t /*position*/) const override {
    write_cache(file, prefix, held_.spec(), held_.reach(), held_.held_tokens(),
                [this] { return held_.export_content(); });
  }
  void load(const StateReader& file, const std::string& prefix, std::uint64_t position) override {
    held_.import_content(read_cache(file, prefix, held_.spec(), held_.reach(), position));
  }
};

/// It is small, so it is changed on the host.
class CudaTail final : public MemoryOf<CudaTail, cuda::detail::DeviceTail> {
 public:
  explicit CudaTail(cuda::detail::DeviceTail tail) : MemoryOf(std::move(tail)) {}

  void undo(Index /*tokens*/) override {}
  void lend_undo(Index tokens, std::uint64_t position) override {
    ConvolutionMemory host(held_.to_host());
    host.lend_undo(tokens, position);
    held_ = cuda::detail::DeviceTail(ConvolutionMemory::held_in(host));
  }
  void reset() override {}
  void save(StateWriter& file, const std::string& prefix, std::uint64_t position) const override {
    ConvolutionMemory(held_.to_host()).save(file, prefix, position);
  }
  void load(const StateReader& file, const std::string& prefix, std::uint64_t position) override {
    ConvolutionMemory host(held_.to_host());
    host.load(file, prefix, position);
    held_ = cuda::detail::DeviceTail(ConvolutionMemory::held_in(host));
  }
};

/// Every stream has some, so here a thread on another device is kept from making or copying one.
class CudaFloats final : public PlacedFloats {
 public:
  CudaFloats(int device, Index count) : device_(checked(device)), floats_(bytes_of(count)) {}
  CudaFloats(const CudaFloats& other) : device_(checked(other.device_)), floats_(other.floats_) {}

  std::unique_ptr<PlacedFloats> clone() const override {
    return std::make_unique<CudaFloats>(*this);
  }
  void assign(const PlacedFloats& other) override {
    floats_ = static_cast<const CudaFloats&>(other).floats_;
  }

  float* data() override { return floats_.as<float>(); }
  void read(Index first, std::span<float> floats) const override {
    floats_.download(bytes_of(first), floats);
  }
  std::span<const float> show(Index first, Index count) override {
    shown_.resize(count);
    read(first, shown_);
    return shown_;
  }
  void write(Index first, std::span<const float> floats) override {
    floats_.upload(bytes_of(first), floats);
  }
  void clear(Index first, Index count) override { floats_.clear(bytes_of(first), bytes_of(count)); }

 private:
  static std::size_t bytes_of(Index floats) { return floats * sizeof(float); }
  static int checked(int device) {
    cuda::detail::ResidentModel::require_current(device);
    return device;
  }

  int device_;
  cuda::detail::Buffer floats_;
  std::vector<float> shown_;
};

}  // namespace retain::detail
