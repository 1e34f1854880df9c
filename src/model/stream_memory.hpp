#pragma once

#include <cstdint>
#include <memory>

#include "model/stream_masks.hpp"

namespace retain::detail {

/// All that one stream remembers in a model's layers.
class StreamMemory final : public Memories {
 public:
  /// Empty. It can go back to any position within `undo` of the furthest that it has reached.
  explicit StreamMemory(const StreamMasks& masks, Index undo = 0);
  StreamMemory(const StreamMemory& other);
  StreamMemory(StreamMemory&&) = default;
  /// From another of the same model. It allocates nothing if both have one size.
  StreamMemory& operator=(const StreamMemory& other);
  StreamMemory& operator=(StreamMemory&&) = default;

  /// The part that holds what a mixer's operator remembers. The next is for its convolutions.
  static Index first_part(const ModelData& model, MixerPlace mixer) {
    return kPartsPerMixer * (mixer.layer * std::ssize(model.layers.front().mixers) + mixer.index);
  }
  /// Whether each part has the size of the other's, lent undo included.
  bool has_sizes_of(const StreamMemory& other) const;

  // Each is as in MixerMemory, for every part.
  std::size_t bytes() const;
  void reserve(Index tokens);
  void match_size(const StreamMemory& other);
  void copy_start(const StreamMemory& other, Index tokens);
  void undo(Index tokens);
  void lend_undo(Index tokens);  ///< What that takes does not count in `bytes`.
  void reset();
  void save(StateWriter& file) const;
  void load(const StateReader& file);

 protected:
  void* address_of(Index part) override { return parts_[part]->held(); }

 private:
  /// The operator's, and the convolutions' or null.
  static constexpr Index kPartsPerMixer = 2;

  MixerPlace owner_of(Index part) const {
    return {part / kPartsPerMixer / mixers_per_layer_, part / kPartsPerMixer % mixers_per_layer_};
  }
  template <class Visit>
  void for_each_part(const Visit& visit) const;

  Index mixers_per_layer_;
  Index lent_undo_ = 0;
  std::size_t lent_bytes_ = 0;
  AlignedVector<std::unique_ptr<MixerMemory>> parts_;
};

}  // namespace retain::detail
