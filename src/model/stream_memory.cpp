#include "model/stream_memory.hpp"

namespace retain::detail {

/// Calls `visit(part, index)` on each that is there.
template <class Visit>
void StreamMemory::for_each_part(const Visit& visit) const {
  for (Index i = 0; i < std::ssize(parts_); ++i) {
    if (parts_[i]) visit(*parts_[i], i);
  }
}

StreamMemory::StreamMemory(const StreamMasks& masks, Index undo)
    : mixers_per_layer_(std::ssize(masks.model().layers.front().mixers)),
      parts_(first_part(masks.model(), {masks.model().info().layers})) {
  const Placement& placement = *masks.model().placement;
  masks.model().for_each_mixer([&](const Mixer& mixer) {
    const Index first = first_part(masks.model(), mixer.place);
    parts_[first] = placement.make_memory(mixer, undo, masks.of(mixer));
    if (const std::optional<Convolution>& last = mixer.value.convolution) {
      parts_[first + 1] = placement.make_tail(
          last->first_channel + mixer.value.linear.weights.outputs, last->taps, undo);
    }
  });
}

StreamMemory::StreamMemory(const StreamMemory& other)
    : Memories(other),
      mixers_per_layer_(other.mixers_per_layer_),
      lent_undo_(other.lent_undo_),
      lent_bytes_(other.lent_bytes_),
      parts_(other.parts_.size()) {
  other.for_each_part([&](const MixerMemory& part, Index i) { parts_[i] = part.clone(); });
}

StreamMemory& StreamMemory::operator=(const StreamMemory& other) {
  if (this == &other) return *this;
  for_each_part([&](MixerMemory& part, Index i) { part.assign(*other.parts_[i]); });
  position_ = other.position_;
  lent_undo_ = other.lent_undo_;
  lent_bytes_ = other.lent_bytes_;
  return *this;
}

bool StreamMemory::has_sizes_of(const StreamMemory& other) const {
  bool is_alike = true;
  for_each_part([&](const MixerMemory& part, Index i) {
    is_alike = is_alike && part.bytes() == other.parts_[i]->bytes();
  });
  return is_alike;
}

std::size_t StreamMemory::bytes() const {
  std::size_t bytes = 0;
  for_each_part([&](const MixerMemory& part, Index) { bytes += part.bytes(); });
  return bytes - lent_bytes_;
}

void StreamMemory::lend_undo(Index tokens) {
  if (lent_undo_ == tokens) return;
  lent_undo_ = 0;  // If memory runs out, only some parts have it.
  for_each_part([&](MixerMemory& part, Index) {
    const std::size_t before = part.bytes();
    part.lend_undo(tokens, position_);
    lent_bytes_ += part.bytes() - before;
  });
  lent_undo_ = tokens;
}

void StreamMemory::reserve(Index tokens) {
  for_each_part([&](MixerMemory& part, Index) { part.reserve(tokens); });
}

void StreamMemory::match_size(const StreamMemory& other) {
  for_each_part([&](MixerMemory& part, Index i) { part.match_size(*other.parts_[i]); });
}

void StreamMemory::copy_start(const StreamMemory& other, Index tokens) {
  for_each_part([&](MixerMemory& part, Index i) { part.copy_start(*other.parts_[i], tokens); });
  advance(tokens);
}

void StreamMemory::undo(Index tokens) {
  for_each_part([&](MixerMemory& part, Index) { part.undo(tokens); });
  position_ -= tokens;
}

void StreamMemory::reset() {
  for_each_part([](MixerMemory& part, Index) { part.reset(); });
  position_ = 0;
}

void StreamMemory::save(StateWriter& file) const {
  for_each_part(
      [&](const MixerMemory& part, Index i) { part.save(file, owner_of(i).prefix(), position_); });
}

void StreamMemory::load(const StateReader& file) {
  position_ = file.number<std::uint64_t>("position");
  for_each_part(
      [&](MixerMemory& part, Index i) { part.load(file, owner_of(i).prefix(), position_); });
}

}  // namespace retain::detail
