#include "cpu/common/rows.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

/// kLanes pairs, as complex numbers.
struct Pairs {
  Vec a;
  Vec b;
};

HWY_INLINE Pairs multiply(const Pairs& x, const Pairs& y) {
  return {hn::NegMulAdd(x.b, y.b, x.a * y.a), hn::MulAdd(x.a, y.b, x.b * y.a)};
}

/// (cos, sin) of phases given in 2⁻³² turns. The nearest quarter turn comes off exactly, in
/// integers, and Taylor's series is good to float32 over the eighth of a turn that remains.
HWY_INLINE Pairs unit_circle(const std::int32_t* phases) {
  const hn::RebindToSigned<Floats> ints;
  const auto phase = hn::LoadU(ints, phases);
  const auto rest = hn::ShiftRight<2>(hn::ShiftLeft<2>(phase));
  const auto quarters = phase - rest;  // In the top two bits.
  const Vec x = hn::ConvertTo(Floats(), rest) * splat(6.283185307179586F * 0x1p-32F);
  const Vec x2 = x * x;

  const auto series = [&](float c1, float c2, float c3, float c4) {
    const Vec tail = hn::MulAdd(hn::MulAdd(splat(c4), x2, splat(c3)), x2, splat(c2));
    return hn::MulAdd(tail, x2, splat(c1)) * x2;
  };
  const Vec cos = splat(1) + series(-1.F / 2, 1.F / 24, -1.F / 720, 1.F / 40320);
  const Vec sin = hn::MulAdd(series(-1.F / 6, 1.F / 120, -1.F / 5040, 1.F / 362880), x, x);

  const auto quarter_turn = hn::RebindMask(Floats(), hn::TestBit(quarters, hn::Set(ints, 1 << 30)));
  const Vec half_turn = hn::And(hn::BitCast(Floats(), quarters), hn::SignBit(Floats()));
  return {hn::Xor(hn::IfThenElse(quarter_turn, hn::Neg(sin), cos), half_turn),
          hn::Xor(hn::IfThenElse(quarter_turn, cos, sin), half_turn)};
}

/// For a vector of pairs that runs past the last pair, or past the last split one.
HWY_NOINLINE void gather_pairs(const HeadShape& shape, const float* row, Index first,
                               float* planar) {
  for (Index lane = 0; lane < kLanes; ++lane) {
    const Index i = first + lane;
    const bool is_split = i < shape.split_pairs;
    planar[lane] = i < shape.pairs ? row[is_split ? i : 2 * i] : 0;
    planar[kLanes + lane] = i < shape.pairs ? row[is_split ? i + shape.split_pairs : 2 * i + 1] : 0;
  }
}

/// Calls `visit(i, load)` for each vector of the padded pairs. `load(row)` gives pairs
/// [i, i + kLanes) of a row in the caller's layout, with zeros past the last.
template <class Visit>
HWY_INLINE void for_each_pairs(const HeadShape& shape, Visit visit) {
  const Index split = shape.split_pairs;
  const Index pairs = shape.pairs;
  Index i = 0;
  const auto halves = [&](const float* row) { return Pairs{load(row + i), load(row + split + i)}; };
  const auto neighbours = [&](const float* row) {
    const Vec low = load(row + 2 * i);
    const Vec high = load(row + 2 * i + kLanes);
#if HWY_TARGET == HWY_SCALAR
    return Pairs{low, high};
#else
    return Pairs{hn::ConcatEven(Floats(), high, low), hn::ConcatOdd(Floats(), high, low)};
#endif
  };
  const auto ragged = [&](const float* row) {
    float planar[2 * kLanes];
    gather_pairs(shape, row, i, planar);
    return Pairs{load(planar), load(planar + kLanes)};
  };
  const Index first_neighbour = (split + kLanes - 1) & -kLanes;
  for (; i + kLanes <= split; i += kLanes) visit(i, halves);
  for (i = first_neighbour; i + kLanes <= pairs; i += kLanes) visit(i, neighbours);
  // Last and apart, or its call would keep the others' constants out of the registers.
  if (HWY_LIKELY(split == first_neighbour && pairs == shape.padded_pairs)) return;
  for (i = split & -kLanes; i < shape.padded_pairs; i += kLanes) {
    if (i < split || i + kLanes > pairs) visit(i, ragged);
  }
}

HWY_INLINE float widen_one(float value) { return value; }
HWY_INLINE float widen_one(BFloat16 value) { return widen_bf16(value.bits); }
HWY_INLINE float widen_one(Float16 value) { return widen_f16(value.bits); }

template <class T>
void widen_row(const char* row, Index stride, Index channels, float* to) {
  Index c = 0;
  if (stride == sizeof(T)) {
    for (; c + kLanes <= channels; c += kLanes) {
      store(load(reinterpret_cast<const T*>(row) + c), to + c);
    }
  }
  for (; c < channels; ++c) to[c] = widen_one(*reinterpret_cast<const T*>(row + c * stride));
}

template <class T, class Narrow>
void narrow_row(const float* from, Index channels, char* row, Index stride, Narrow narrow) {
  if (stride == sizeof(T)) {  // Apart, so that the compiler vectorises it.
    for (Index c = 0; c < channels; ++c) reinterpret_cast<T*>(row)[c] = narrow(from[c]);
  } else {
    for (Index c = 0; c < channels; ++c) *reinterpret_cast<T*>(row + c * stride) = narrow(from[c]);
  }
}

/// As narrow_bf16.
HWY_INLINE void store_bf16(Vec value, char* to) {
  const hn::RebindToUnsigned<Floats> words;
  const hn::Rebind<std::uint16_t, Floats> halves;
  const auto bits = hn::BitCast(words, value);
  const auto high = hn::ShiftRight<16>(bits);
  const auto rounded =
      hn::ShiftRight<16>(bits + hn::Set(words, 0x7FFF) + (high & hn::Set(words, 1)));
  const auto narrowed =
      hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(value)), high | hn::Set(words, 0x40), rounded);
  hn::StoreU(hn::DemoteTo(halves, hn::BitCast(hn::RebindToSigned<Floats>(), narrowed)), halves,
             reinterpret_cast<std::uint16_t*>(to));
}

HWY_NOINLINE void widen_row(const char* row, const InputRows& source, Index channels, float* to) {
  switch (source.dtype) {
    case DType::f32:
      return widen_row<float>(row, source.channel_stride, channels, to);
    case DType::bf16:
      return widen_row<BFloat16>(row, source.channel_stride, channels, to);
    case DType::f16:
      return widen_row<Float16>(row, source.channel_stride, channels, to);
  }
}

/// One token as dense float32: where it lies if it is that already, and otherwise in `spare`.
HWY_INLINE const float* dense_row(const InputRows& source, Index token, Index channels,
                                  float* spare) {
  const char* row = source.data + token * source.token_stride;
  if (is_dense_f32(source)) return reinterpret_cast<const float*>(row);
  widen_row(row, source, channels, spare);
  return spare;
}

/// Of an input that has one number for each token.
void widen_column(InputRows source, Index first, Index count, float* to) {
  source.channel_stride = source.token_stride;
  widen_row(source.data + first * source.token_stride, source, count, to);
}

}  // namespace

void RowMover::move_anchor(const Head& head, std::uint64_t position) {
  const Index width = head.shape.padded_pairs;
  // All the phases first: a vector load straight after the scalar stores would stall.
  auto* phases = reinterpret_cast<std::int32_t*>(widened_);
  const std::uint64_t* theta = head.tables.theta;
  for (Index i = 0; i < width; ++i) {
    const std::uint64_t phase = theta[i] * position;
    const auto high = static_cast<std::int32_t>(phase >> 32);
    __builtin_memcpy(phases + i, &high, sizeof high);
  }
  for (Index i = 0; i < width; i += kLanes) {
    const Pairs turn = unit_circle(phases + i);
    store(turn.a, anchor_ + i);
    store(turn.b, anchor_ + width + i);
  }
  anchor_position_ = position;
}

template <int Count>
void RowMover::rotate(const Head& head, const InputRows (&sources)[Count], Index first, Index count,
                      float* const (&targets)[Count]) {
  const HeadShape shape = head.shape;
  const Index width = shape.padded_pairs;
  const float* anchor = anchor_;
  for (Index t = 0; t < count; ++t) {
    const std::uint64_t position = head.position + first + t;
    const std::uint64_t offset = position % kAnchor;
    if (shape.turns && position - offset != anchor_position_) move_anchor(head, position - offset);
    const float* step = head.tables.rotation + offset * 2 * width;
    const float* rows[Count];
    float* planar[Count];
    RETAIN_UNROLL
    for (int s = 0; s < Count; ++s) {
      rows[s] = dense_row(sources[s], first + t, 2 * shape.pairs, widened_ + 2 * width * s);
      planar[s] = targets[s] + t * 2 * width;
    }
    for_each_pairs(shape, [&](Index i, auto load_pairs) {
      Pairs turn = {zero(), zero()};
      if (shape.turns) {
        turn = multiply({load(anchor + i), load(anchor + width + i)},
                        {load(step + i), load(step + width + i)});
      }
      RETAIN_UNROLL
      for (int s = 0; s < Count; ++s) {
        Pairs turned = load_pairs(rows[s]);
        if (shape.turns) turned = multiply(turned, turn);
        store(turned.a, planar[s] + i);
        store(turned.b, planar[s] + width + i);
      }
    });
  }
}

void RowMover::load_rotated(const Head& head, const InputRows& source, Index first, Index count,
                            float* planar) {
  rotate<1>(head, {source}, first, count, {planar});
}

void RowMover::load_rotated(const Head& head, Index first, Index count, float* queries,
                            float* keys) {
  rotate<2>(head, {head.q, head.k}, first, count, {queries, keys});
}

void RowMover::load_values(const Head& head, Index first, Index count, const Panels& values,
                           Index row) {
  const InputRows source = head.v;
  const Index channels = head.shape.value_dim;
  const Panels target = values;
  for (Index t = 0; t < count; ++t) {
    const float* value = dense_row(source, first + t, channels, widened_);
    float* panel = target.at(row + t, 0);
    Index c = 0;
    for (; c + kPanel <= channels; c += kPanel, panel += target.rows * kPanel) {
      RETAIN_UNROLL
      for (Index i = 0; i < kPanel; i += kLanes) store(load(value + c + i), panel + i);
    }
    if (c == channels) continue;
    for (Index i = 0; i < kPanel; ++i) panel[i] = c + i < channels ? value[c + i] : 0;
  }
}

void RowMover::load_gates(const Head& head, Index first, Index count, float* gates) {
  const HeadShape shape = head.shape;
  if (shape.gate_width == 0) return;
  if (shape.gate_width == 1) return widen_column(head.g, first, count, gates);
  for (Index t = 0; t < count; ++t, gates += shape.gate_width) {
    const float* row = dense_row(head.g, first + t, 2 * shape.pairs, widened_);
    for_each_pairs(shape, [&](Index i, auto load_pairs) {
      const Pairs gate = load_pairs(row);
      store(gate.a, gates + i);
      store(gate.b, gates + shape.padded_pairs + i);
    });
  }
}

void RowMover::load_betas(const Head& head, Index first, Index count, float* betas) {
  widen_column(head.beta, first, count, betas);
}

void RowMover::store_outputs(const Head& head, Index first, Index count, const Panels& sums) {
  const OutputRows out = head.out;
  const Panels source = sums;
  const Index channels = head.shape.value_dim;
  const Vec scale = splat(head.shape.scale);
  const bool is_whole_bf16 =
      out.dtype == DType::bf16 && out.channel_stride == sizeof(BFloat16) && channels % kLanes == 0;
  for (Index t = 0; t < count; ++t) {
    char* row = out.data + (first + t) * out.token_stride;
    if (is_whole_bf16) {
      for (Index c = 0; c < channels; c += kLanes) {
        store_bf16(load(source.at(t, c)) * scale, row + c * out.channel_stride);
      }
      continue;
    }
    float* scaled = is_dense_f32(out) ? reinterpret_cast<float*>(row) : widened_;
    for (Index c = 0; c < channels; c += kLanes) {
      store_first(load(source.at(t, c)) * scale, scaled + c, channels - c);
    }
    if (is_dense_f32(out)) continue;
    switch (out.dtype) {
      case DType::f32:
        narrow_row<float>(scaled, channels, row, out.channel_stride, [](float x) { return x; });
        break;
      case DType::bf16:
        narrow_row<std::uint16_t>(scaled, channels, row, out.channel_stride,
                                  [](float x) { return narrow_bf16(x); });
        break;
      case DType::f16:
        narrow_row<std::uint16_t>(scaled, channels, row, out.channel_stride,
                                  [](float x) { return narrow_f16(x); });
        break;
    }
  }
}

}  // namespace retain::cpu::RETAIN_ISA
