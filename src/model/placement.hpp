// Where a model's weights and its streams' memories lie.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "model/mixers/mixer_memory.hpp"
#include "retain/model.hpp"

namespace retain::detail {

class Device;
struct Mixer;
struct ModelData;
struct Reach;

/// Floats that a stream owns where its model's device can reach them. They start as zeros.
class PlacedFloats : public Placeable {
 public:
  virtual ~PlacedFloats() = default;

  virtual std::unique_ptr<PlacedFloats> clone() const = 0;
  /// From as many in the same place. It allocates nothing.
  virtual void assign(const PlacedFloats& other) = 0;

  /// For the device alone.
  virtual float* data() = 0;
  virtual void read(Index first, std::span<float> floats) const = 0;
  /// For the host to read, until the next call.
  virtual std::span<const float> show(Index first, Index count) = 0;
  virtual void write(Index first, std::span<const float> floats) = 0;
  virtual void clear(Index first, Index count) = 0;
};

/// The CPU, unless another backend overrides it. Any threads may share it.
class Placement {
 public:
  virtual ~Placement() = default;

  virtual Backend backend() const { return Backend::cpu; }
  /// As in Model.
  virtual std::string device_name() const { return {}; }
  /// All that the machine or the GPU has.
  virtual double memory_bytes() const;
  /// For a copy of its model that has other masks.
  virtual std::shared_ptr<const Placement> for_copy(const ModelData& copy) const;

  /// For one call. Null on the CPU, where a context does the work.
  virtual std::unique_ptr<Device> open_device() const;

  // These are empty, and can go back `undo` tokens.
  /// `reach` takes the place of the mixer's mask, if it has one.
  virtual std::unique_ptr<MixerMemory> make_memory(const Mixer& mixer, Index undo,
                                                   const std::optional<Reach>& reach) const;
  virtual std::unique_ptr<MixerMemory> make_tail(Index width, Index taps, Index undo) const;

  virtual std::unique_ptr<PlacedFloats> make_floats(Index count) const;
};

}  // namespace retain::detail
