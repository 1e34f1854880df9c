// The streams that share a pass, as a device sees them.
#pragma once

#include <cstdint>
#include <span>

#include "ops/rows/activations.hpp"
#include "retain/retention.hpp"

namespace retain::detail {

/// All that one stream remembers, in numbered parts.
class Memories {
 public:
  std::uint64_t position() const { return position_; }
  /// Once every layer has had the tokens.
  void advance(Index tokens) { position_ += tokens; }

  /// `Held` is the type in which the stream's device keeps that part.
  template <class Held>
  Held& held(Index part) {
    return *static_cast<Held*>(address_of(part));
  }

 protected:
  Memories() = default;
  Memories(const Memories&) = default;
  Memories& operator=(const Memories&) = default;
  ~Memories() = default;

  virtual void* address_of(Index part) = 0;

  std::uint64_t position_ = 0;
};

/// One stream's share of a batch: tokens of the vocabulary, or else vectors, [count, width], that
/// take the place of the embedding's rows, or a model's frames. It may be empty. Its causal caches
/// must have room for it.
struct Segment {
  Memories* memory = nullptr;
  std::span<const Token> tokens = {};
  std::span<const float> vectors = {};
};

/// Distinct streams, whose rows follow one another.
struct Segments {
  std::span<const Segment> all = {};
  Index input_width = 1;  ///< Of a vector or a frame.

  /// Calls `visit(segment, first row, rows)` on each that is not empty. Returns all their rows.
  template <class Visit>
  Index for_each(const Visit& visit) const {
    Index first = 0;
    for (const Segment& segment : all) {
      const Index count = std::ssize(segment.tokens) + std::ssize(segment.vectors) / input_width;
      if (count > 0) visit(segment, first, count);
      first += count;
    }
    return first;
  }
  Index rows() const {
    return for_each([](const Segment&, Index, Index) {});
  }
};

/// What an operator reads and writes in a pass: [rows, heads · channels] each. A gate that the spec
/// does without has no data.
struct MixerRows {
  Activations q, k, v, out;
  Activations g = {}, beta = {};

  /// One stream's rows, with no state.
  RetentionItem item(const Shape& shape, Index first, Index count) const {
    const auto split = [&](const Activations& x, Index heads) -> MutableView {
      if (x.data == nullptr) return {};
      const Extents extents = {heads, count, x.width / heads};
      return {x.row(first), extents, Strides::tokens_first(extents)};
    };
    return {nullptr,
            split(q, shape.query_heads()),
            split(k, shape.key_heads()),
            split(v, shape.value_heads()),
            split(out, shape.heads),
            {split(g, shape.heads), split(beta, shape.heads)}};
  }
};

}  // namespace retain::detail
