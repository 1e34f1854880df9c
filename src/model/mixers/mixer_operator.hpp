#pragma once

#include <array>
#include <optional>
#include <span>
#include <type_traits>

#include "backend/device.hpp"
#include "model/mixers/mixer_memory.hpp"
#include "ops/attention/prepared_attention.hpp"

namespace retain::detail {

/// One stream's share of a call: [heads, tokens, channels] each.
struct MixerItem {
  MixerMemory* memory = nullptr;  ///< One that the operator made.
  View q = {};
  View k = {};
  View v = {};
  MutableView out = {};
  Gates gates = {};
};

/// Streams go to an operator in groups of up to this many, so that their list can lie on the stack.
constexpr std::size_t kMostMixerItems = 8;

/// The part of a layer that mixes positions. Immutable.
class MixerOperator {
 public:
  virtual ~MixerOperator() = default;

  virtual const Spec& spec() const = 0;
  /// What state files call its memory.
  virtual const char* memory_name() const = 0;
  /// Empty, and able to go back `undo` tokens. `reach` takes the place of its mask, if it has one.
  virtual std::unique_ptr<MixerMemory> make_memory(Index undo,
                                                   const std::optional<Reach>& reach) const = 0;

  /// After this, `run` does not allocate.
  virtual void reserve(Device& device) const = 0;
  virtual void run(Device& device, std::span<const MixerItem> items, Form form) const = 0;

  /// Whether the form changes its arithmetic.
  virtual bool has_forms() const = 0;
  /// What a step of decoding reads of a memory that has had `tokens`, on average.
  virtual Index bytes_read(const std::optional<Reach>& reach, Index tokens) const = 0;

  // Only an operator that keeps tokens has these.
  virtual const AttentionOptions* attention_options() const { return nullptr; }
  virtual Index bytes_per_token() const { return 0; }
};

/// The items as a public operator takes them, in the first places of the array.
template <class Item, class Memory>
std::array<Item, kMostMixerItems> items_for(std::span<const MixerItem> items) {
  std::array<Item, kMostMixerItems> result;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const auto& [memory, q, k, v, out, gates] = items[i];
    result[i] = {&Memory::held_in(*memory), q, k, v, out};
    if constexpr (std::is_same_v<Item, RetentionItem>) result[i].gates = gates;
  }
  return result;
}

}  // namespace retain::detail
