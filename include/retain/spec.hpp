#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "retain/error.hpp"
#include "retain/types.hpp"

namespace retain {

/// An angle in units of 2⁻⁶⁴ turns. Times a position it wraps exactly, so the phase between two
/// tokens is as precise at position 2⁶² as at 0.
struct RETAIN_API Angle {
  std::uint64_t units = 0;

  /// The nearest angle, the same on every machine. Throws Error unless `radians` is finite.
  static Angle from_radians(double radians);
  /// In [−π, π).
  double radians() const;

  bool operator==(const Angle&) const = default;
};

/// Which two channels make up pair i. With R = rotary_dim, the channels from R on are always paired
/// as (2i, 2i + 1): they decay, but do not turn.
enum class PairLayout {
  interleaved,  ///< (2i, 2i + 1)
  half,         ///< (i, i + R/2)
};

/// How many numbers each token brings to add to a head's ln λ.
enum class Gate {
  none,
  head,     ///< One, as in Mamba-2 and Gated DeltaNet.
  channel,  ///< One for each of the Dk channels, as in GLA and KDA.
};

struct Shape {
  Index heads = 0;      ///< H
  Index key_dim = 0;    ///< Dk, even. A head has P = Dk/2 pairs.
  Index value_dim = 0;  ///< Dv
  /// Divides H, which is the default. Head h reads key/value head ⌊h / (H / kv_heads)⌋.
  std::optional<Index> kv_heads = {};
  /// How many leading channels turn: even, from 0 to Dk, which is the default.
  std::optional<Index> rotary_dim = {};
  /// Retention only, in place of kv_heads: q and k have these heads, and v has H. Head h reads the
  /// q and k of ⌊h / (H / qk_heads)⌋. An operator's own spec leaves it empty if it is H.
  std::optional<Index> qk_heads = {};

  Index query_heads() const { return qk_heads.value_or(heads); }
  Index key_heads() const { return query_heads() < heads ? query_heads() : value_heads(); }
  Index value_heads() const { return kv_heads.value_or(heads); }

  bool operator==(const Shape&) const = default;
};

/// All that defines the score of query m against key n ≤ m in head h:
///
///     score(m, n) = scale · Σ_i λ[h,i]^(m−n) · ⟨ R(m·θ[h,i]) q_m⁽ⁱ⁾, R(n·θ[h,i]) k_n⁽ⁱ⁾ ⟩
///
/// The presets only fill the two tables. Over the P′ = rotary_dim/2 pairs that turn,
///
///     θ_i = 10000^(−i/P′)    ζ_i = (i/P′ + 0.4) / 1.4    γ_h = 1 − 2^(−5−h)
///     ln λ[h,i] = ln γ_h + ln ζ_i / scale_base
///
/// and ζ is 1 for the rest. Change any entry afterwards, or bring tables of your own.
struct RETAIN_API Spec {
  Shape shape = {};
  std::vector<Angle> theta = {};       ///< [H, P], per token. Ignored for pairs that do not turn.
  std::vector<double> log_decay = {};  ///< [H, P]: ln λ, from 0 down to −∞.
  PairLayout layout = PairLayout::interleaved;
  std::optional<double> scale = {};  ///< 1/√Dk by default.
  // Retention only. With either, each call brings Gates.
  Gate gate = Gate::none;
  bool delta_rule = false;

  static constexpr double kScaleBase = 512;

  static Spec xpos_retention(const Shape& shape, double scale_base = kScaleBase);  ///< γ and ζ
  static Spec xpos(const Shape& shape, double scale_base = kScaleBase);            ///< γ = 1
  static Spec retnet(const Shape& shape);                                          ///< ζ = 1
  static Spec rope(const Shape& shape);                                            ///< γ = ζ = 1
  /// No turn and no decay, for an operator that has only its gates.
  static Spec gated(const Shape& shape, Gate gate, bool delta_rule = false);

  /// The channels of Gates::g: 0, 1 or Dk.
  Index gate_dim() const { return gate == Gate::channel ? shape.key_dim : gate == Gate::head; }

  bool operator==(const Spec&) const = default;
};

}  // namespace retain
