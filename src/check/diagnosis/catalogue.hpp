#pragma once

#include <algorithm>
#include <cmath>
#include <set>

#include "base/fail.hpp"
#include "check/decay_parts.hpp"
#include "check/diagnosis/variant.hpp"

namespace retain::detail {

constexpr Index kLongestChunk = 8192;
constexpr const char* kSumGatesApart = "Sum the gates between each two tokens alone.";
constexpr const char* kTransposedState =
    "Its state is transposed: [Dv, Dk], where [Dk, Dv] is wanted.";

/// The usual mistakes, each being one variant with one more thing changed.
class Catalogue {
 public:
  /// `first_wrong_token` suggests sizes of chunks.
  Catalogue(const Case& inputs, const Variant& base, Index first_wrong_token)
      : case_(inputs),
        base_(base),
        shape_(base.spec.shape),
        pairs_(shape_.key_dim / 2),
        turning_(*shape_.rotary_dim / 2),
        decay_(base.spec),
        first_wrong_token_(first_wrong_token) {
    chunks_ = {first_wrong_token, first_wrong_token / 2};
    for (Index size = 2; size <= kLongestChunk; size *= 2) chunks_.insert(size);
    std::erase_if(chunks_, [&](Index size) { return size < 1 || size >= inputs.tokens(); });
    if (base.chunk > 0) chunks_ = {base.chunk};
  }

  /// The simplest first.
  std::vector<Mistake> list() && {
    const bool is_gated = has_gates(case_.spec);
    const bool has_decay = std::ranges::min(case_.spec.log_decay) < 0;
    // Most operators with gates have no tables, and their ports have no code for any.
    if (!is_gated || case_.turns() || has_decay) add_pairings();
    add_groupings();
    add_row_norms();
    if (!is_gated || case_.turns()) {
      add_rotations();
      add_thetas();
    }
    add_scales();
    if (!is_gated || has_decay) {
      add_zetas();
      add_gammas();
    }
    if (is_gated) {
      add_gated_mistakes();
    } else {
      add_ungated_mistakes();
    }
    add_rounded_tables();
    add_roundings();
    // A variant has one size of chunk.
    std::erase_if(mistakes_, [&](const Mistake& mistake) {
      return mistake.variant == base_ || (base_.chunk > 0 && mistake.variant.chunk != base_.chunk);
    });
    return std::move(mistakes_);
  }

 private:
  /// Returns the variant, for the caller to change before the next is added.
  template <class... Parts>
  Variant& add(const char* cause, const Parts&... description) {
    return mistakes_.emplace_back(Mistake{cause, concat(description...), base_}).variant;
  }

  template <class... Parts>
  Variant& add_in_chunks(Index chunk, const char* cause, const Parts&... description) {
    Variant& variant = add(cause, description...);
    variant.chunk = chunk;
    return variant;
  }

  /// θ = base^(−exponent(head, pair)) for the pairs that turn.
  template <class Exponent>
  std::vector<Angle> thetas(double base, const Exponent& exponent) const {
    std::vector<Angle> table(shape_.heads * pairs_);
    for (Index head = 0; head < shape_.heads; ++head) {
      for (Index pair = 0; pair < turning_; ++pair) {
        table[head * pairs_ + pair] = Angle::from_radians(std::pow(base, -exponent(head, pair)));
      }
    }
    return table;
  }
  std::vector<Angle> spaced_thetas(double base, double steps) const {
    return thetas(base, [=](Index, Index pair) { return real(pair) / steps; });
  }
  std::vector<Angle> linspace_thetas() const {
    return spaced_thetas(10000, real(std::max<Index>(1, turning_ - 1)));
  }
  /// Where a pair stands among those of all heads, from 0 to 1.
  double across_heads(Index head, Index pair) const {
    return real(head * turning_ + pair) / real(shape_.heads * turning_);
  }

  std::vector<double> powers_of_two(int first) const {
    std::vector<double> log_gamma;
    for (Index head = 0; head < shape_.heads; ++head) {
      log_gamma.push_back(std::log1p(-std::exp2(-first - real(head))));
    }
    return log_gamma;
  }
  std::vector<double> log_spaced() const {
    std::vector<double> log_gamma;
    for (Index head = 0; head < shape_.heads; ++head) {
      const double fraction = real(head) / real(std::max<Index>(1, shape_.heads - 1));
      log_gamma.push_back(std::log1p(-std::exp2(-5 - 4 * fraction)));
    }
    return log_gamma;
  }
  std::vector<double> usual_zeta(double scale_base) const {
    return Spec::xpos(shape_, scale_base).log_decay;
  }
  std::vector<double> decay(std::vector<double> log_gamma, std::vector<double> log_zeta) const {
    DecayParts parts = decay_;
    parts.log_gamma = std::move(log_gamma);
    parts.log_zeta = std::move(log_zeta);
    return parts.log_decay();
  }
  std::vector<double> without_zeta() const {
    return decay(decay_.log_gamma, times(decay_.log_zeta, 0));
  }
  static std::vector<double> times(std::vector<double> values, double factor) {
    for (double& value : values) value = factor == 0 ? 0 : value * factor;
    return values;
  }

  static std::vector<double> rounded_decay(DType type, std::vector<double> logarithms) {
    for (double& value : logarithms) value = std::log(round_to(type, std::exp(value)));
    return logarithms;
  }

  // score_mistakes.cpp
  void add_pairings();
  void add_groupings();
  void add_row_norms();
  void add_rotations();
  void add_thetas();
  void add_scales();
  void add_zetas();
  void add_misplaced_zetas();
  void add_gammas();
  void add_rounded_tables();
  void add_roundings();

  // sum_mistakes.cpp
  void add_ungated_mistakes();
  void add_lag(const Lag& lag, Index chunk, const std::string& terms);
  void add_lags();
  void add_early_reads();
  void add_folds();
  void add_lost_states();
  void add_normalisers();
  void add_head_norms(Normaliser norm);
  void add_conventions();
  void add_masks();
  void add_leaks();
  void add_kept_tokens();
  void add_llama();
  void add_biases();
  void add_other_operator();

  // gated_mistakes.cpp
  void add_gated_mistakes();
  void add_gate_uses();
  void add_gate_timings();
  void add_gate_sums();
  void add_rounded_gates();
  void add_predictions();
  void add_betas();
  void add_carries();
  void add_swap();

  const Case& case_;
  const Variant& base_;
  const Shape& shape_;
  Index pairs_;
  Index turning_;
  DecayParts decay_;
  Index first_wrong_token_;
  std::set<Index> chunks_;
  std::vector<Mistake> mistakes_;
};

}  // namespace retain::detail
