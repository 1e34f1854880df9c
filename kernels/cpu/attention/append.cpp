#include "cpu/attention/slot.hpp"
#include "cpu/attention/steps.hpp"
#include "cpu/common/rows.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

/// One token on its way into the cache.
struct Newcomer {
  HWY_INLINE Newcomer(const HeadShape& shape, Carver& memory)
      : mover(shape, memory),
        key(memory.take(2 * shape.padded_pairs)),
        value(memory.take(shape.padded_value_dim)),
        key_codes(reinterpret_cast<NarrowCode*>(memory.take(2 * shape.padded_pairs))),
        value_codes(reinterpret_cast<NarrowCode*>(memory.take(shape.padded_value_dim))) {}

  RowMover mover;
  float* key;  ///< planar
  float* value;
  NarrowCode* key_codes;
  NarrowCode* value_codes;
};

template <class Number>
HWY_INLINE void put(const HeadShape& shape, const Number* key, const Number* value,
                    const CacheSlot& slot, Index column) {
  const Index pairs = shape.pairs;
  const Index width = shape.padded_pairs;
  Number* keys = static_cast<Number*>(slot.keys) + column;
  for (Index i = 0; i < pairs; ++i) {
    keys[i * kTile] = key[i];
    keys[(pairs + i) * kTile] = key[width + i];
  }
  __builtin_memcpy(static_cast<Number*>(slot.values) + column * shape.padded_value_dim, value,
                   shape.padded_value_dim * sizeof(Number));
}

HWY_NOINLINE float round_row(const float* row, Index count, NarrowCode* codes) {
  return round_to_codes(row, count, codes);
}

/// Calls `take(token, slot, column)` on each.
template <bool IsNarrow, class Take>
HWY_INLINE void for_each_newcomer(const AttentionGroup& group, Index first, Index count,
                                  Take take) {
  const Head& head = group.rows;
  HeadCache cache = group.cache;
  cache.is_narrow = IsNarrow;  // As it is already, but now the compiler knows.
  Carver memory(head.scratch);
  Newcomer token(head.shape, memory);
  for (Index t = first; t < first + count; ++t) {
    token.mover.load_rotated(head, head.k, t, 1, token.key);
    token.mover.load_values(head, t, 1, {token.value, 1}, 0);
    const Index number = cache.next + t;
    take(token, slot_of(cache, head.shape, number / kTile), number % kTile);
  }
}

}  // namespace

Index append_scratch(const HeadShape& shape) {
  Carver memory;
  const Newcomer token(shape, memory);
  return memory.used();
}

void append(const AttentionGroup& group, Index first, Index count) {
  for_each_newcomer<false>(group, first, count,
                           [&](Newcomer& token, const CacheSlot& slot, Index column) {
                             put(group.rows.shape, token.key, token.value, slot, column);
                           });
}

void append_narrow(const AttentionGroup& group, Index first, Index count) {
  const HeadShape& shape = group.rows.shape;
  for_each_newcomer<true>(
      group, first, count, [&](Newcomer& token, const CacheSlot& slot, Index column) {
        slot.key_scales[column] = round_row(token.key, 2 * shape.padded_pairs, token.key_codes);
        slot.value_scales[column] =
            round_row(token.value, shape.padded_value_dim, token.value_codes);
        put(shape, token.key_codes, token.value_codes, slot, column);
      });
}

}  // namespace retain::cpu::RETAIN_ISA
