#pragma once

#include <optional>

#include "backend/device.hpp"
#include "model/mixers/mixer_memory.hpp"
#include "ops/attention/prepared_attention.hpp"

namespace retain::detail {

/// The part of a layer that mixes positions. Immutable.
class MixerOperator {
 public:
  virtual ~MixerOperator() = default;

  virtual const Spec& spec() const = 0;
  /// What state files call its memory.
  virtual const char* memory_name() const = 0;
  /// As in Placement, for the CPU.
  virtual std::unique_ptr<MixerMemory> make_memory(Index undo,
                                                   const std::optional<Reach>& reach) const = 0;

  /// After this, `run` does not allocate.
  virtual void reserve(Device& device) const = 0;
  /// As in Device.
  virtual void run(Device& device, const Segments& segments, Index part, const MixerRows& rows,
                   Form form) const = 0;
  /// One of these is the operator itself.
  virtual const Retention* retention() const { return nullptr; }
  virtual const Attention* attention() const { return nullptr; }

  /// Whether the form changes its arithmetic.
  bool has_forms() const { return retention() != nullptr; }
  /// What a step of decoding reads of a memory that has had `tokens`, on average.
  virtual Index bytes_read(const std::optional<Reach>& reach, Index tokens) const = 0;

  /// What its memory takes for each token that it keeps, beyond any fixed part.
  virtual Index bytes_per_token() const { return 0; }
  /// Whether it keeps every token, so that MixerMemory::reserve has to make room for each.
  virtual bool grows() const { return false; }

  // Only softmax attention has these.
  const AttentionOptions* attention_options() const {
    return attention() != nullptr ? &attention()->options() : nullptr;
  }
  /// Whether its caches keep keys and values in 16 bits.
  virtual bool is_narrow() const { return false; }
};

}  // namespace retain::detail
