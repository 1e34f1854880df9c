#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/memory.hpp"
#include "formats/state/envelope.hpp"

namespace retain::detail {

/// One thing that a stream remembers in one layer: a state, a cache or a convolution's tail.
class MixerMemory : public Placeable {
 public:
  virtual ~MixerMemory() = default;

  /// What its device works on.
  virtual void* held() = 0;
  virtual std::size_t bytes() const = 0;
  /// If it grows, makes room for `tokens` in all.
  virtual void reserve(Index /*tokens*/) {}

  virtual std::unique_ptr<MixerMemory> clone() const = 0;
  // In these two, `other` is the same part of another stream of the same model.
  /// Allocates nothing if both have one size.
  virtual void assign(const MixerMemory& other) = 0;
  /// Makes an empty one at least as large as `other`, if their options alone do not.
  virtual void match_size(const MixerMemory& /*other*/) {}
  /// Makes an empty cache, which has room, hold the first `tokens` of one that still sees them all.
  virtual void copy_start(const MixerMemory& /*other*/, Index /*tokens*/) {}

  /// No more tokens than it has had and was made to take back.
  virtual void undo(Index tokens) = 0;
  /// Lets one that was made with no undo take back up to `tokens` of those from `position` on,
  /// where it stands. They are at most 64. With 0, which must not follow an undo, it is as it was
  /// made.
  virtual void lend_undo(Index tokens, std::uint64_t position) = 0;
  virtual void reset() = 0;

  // The names of its tensors start with `prefix`, and the stream stands at `position`.
  /// It must outlive `file`.
  virtual void save(StateWriter& file, const std::string& prefix, std::uint64_t position) const = 0;
  /// Into an empty one.
  virtual void load(const StateReader& file, const std::string& prefix, std::uint64_t position) = 0;
};

/// A memory that is one value of type `Held`, and is copied as that is.
template <class Derived, class Held>
class MemoryOf : public MixerMemory {
 public:
  /// `memory` must be a Derived.
  static const Held& held_in(const MixerMemory& memory) {
    return static_cast<const MemoryOf&>(memory).held_;
  }

  void* held() final { return &held_; }
  std::size_t bytes() const final { return held_.bytes(); }
  std::unique_ptr<MixerMemory> clone() const final { return std::make_unique<Derived>(held_); }
  void assign(const MixerMemory& other) final { held_ = held_in(other); }

 private:
  friend Derived;
  explicit MemoryOf(Held held) : held_(std::move(held)) {}

  Held held_;
};

}  // namespace retain::detail
