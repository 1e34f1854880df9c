#include "cpu/rows.hpp"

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

/// Pairs [first, first + kLanes) of a row, with zeros past the last.
HWY_INLINE Pairs load_pairs(const HeadShape& shape, const float* row, Index first) {
  if (first + kLanes <= shape.split_pairs) {
    return {load(row + first), load(row + shape.split_pairs + first)};
  }
  if (first >= shape.split_pairs && first + kLanes <= shape.pairs) {
    Pairs pairs;
    hn::LoadInterleaved2(Floats(), row + 2 * first, pairs.a, pairs.b);
    return pairs;
  }
  float planar[2 * kLanes];
  gather_pairs(shape, row, first, planar);
  return {load(planar), load(planar + kLanes)};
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

template <class Byte>
bool is_dense_f32(const Rows<Byte>& rows) {
  return rows.dtype == DType::f32 && rows.channel_stride == sizeof(float);
}

}  // namespace

const float* RowMover::widen(const InputRows& source, Index token, Index channels) {
  const char* row = source.data + token * source.token_stride;
  if (is_dense_f32(source)) return reinterpret_cast<const float*>(row);
  switch (source.dtype) {
    case DType::f32:
      widen_row<float>(row, source.channel_stride, channels, widened_);
      break;
    case DType::bf16:
      widen_row<BFloat16>(row, source.channel_stride, channels, widened_);
      break;
    case DType::f16:
      widen_row<Float16>(row, source.channel_stride, channels, widened_);
      break;
  }
  return widened_;
}

void RowMover::move_anchor(const Head& head, std::uint64_t position) {
  const Index width = head.shape.padded_pairs;
  // All the phases first: a vector load straight after the scalar stores would stall.
  auto* phases = reinterpret_cast<std::int32_t*>(widened_);
  for (Index i = 0; i < width; ++i) {
    const std::uint64_t phase = head.tables.theta[i] * position;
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

void RowMover::load_rotated(const Head& head, const InputRows& source, Index first, Index count,
                            float* planar) {
  const HeadShape shape = head.shape;
  const Index width = shape.padded_pairs;
  const float* anchor = anchor_;
  for (Index token = first; token < first + count; ++token, planar += 2 * width) {
    const std::uint64_t position = head.position + token;
    const std::uint64_t offset = position % kAnchor;
    if (position - offset != anchor_position_) move_anchor(head, position - offset);
    const float* step = head.tables.rotation + offset * 2 * width;
    const float* row = widen(source, token, 2 * shape.pairs);
    for (Index i = 0; i < width; i += kLanes) {
      const Pairs turn = multiply({load(anchor + i), load(anchor + width + i)},
                                  {load(step + i), load(step + width + i)});
      const Pairs turned = multiply(load_pairs(shape, row, i), turn);
      store(turned.a, planar + i);
      store(turned.b, planar + width + i);
    }
  }
}

void RowMover::load_values(const Head& head, Index first, Index count, const Panels& values,
                           Index row) {
  const HeadShape shape = head.shape;
  const Panels target = values;
  for (Index t = 0; t < count; ++t) {
    const float* value = widen(head.v, first + t, shape.value_dim);
    Index c = 0;
    for (; c < shape.value_dim; c += kLanes) {
      store(load_first(value + c, shape.value_dim - c), target.at(row + t, c));
    }
    for (; c < shape.padded_value_dim; c += kLanes) store(zero(), target.at(row + t, c));
  }
}

void RowMover::store_outputs(const Head& head, Index first, Index count, const Panels& sums) {
  const OutputRows out = head.out;
  const Panels source = sums;
  const Index channels = head.shape.value_dim;
  const Vec scale = splat(head.shape.scale);
  for (Index t = 0; t < count; ++t) {
    char* row = out.data + (first + t) * out.token_stride;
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
