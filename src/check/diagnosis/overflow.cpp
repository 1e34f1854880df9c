// Accounts for an output that is not finite.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.hpp"
#include "check/decay_parts.hpp"
#include "check/diagnosis/catalogue.hpp"
#include "check/diagnosis/diagnosis.hpp"
#include "check/diagnosis/imitation.hpp"
#include "check/error_measures.hpp"
#include "check/runner.hpp"

namespace retain::detail {
namespace {

/// Shortly before one factor overflows, its partner is subnormal and has few digits left.
constexpr double kErrorBeforeOverflow = 0.05;

double log_of_largest(DType type) {
  return std::log(type == DType::f16 ? 65504 : std::numeric_limits<float>::max());
}

bool is_lost(const Mismatch& output, Index lane, Index token) {
  return !is_finite(output.row_of(output.theirs, lane, token));
}

bool finite_values_match(const Mismatch& output, std::vector<double> right) {
  std::vector<double> theirs = output.theirs;
  for (std::size_t i = 0; i < theirs.size(); ++i) {
    if (!std::isfinite(theirs[i])) theirs[i] = right[i] = 0;
  }
  return relative_error(theirs, right, peak(output.term_sizes) / 100) <= kErrorBeforeOverflow;
}

/// The textbook formula, which multiplies q by λ^(n − origin) and k by λ^(origin − n).
struct Textbook {
  const std::vector<double>& log_decay;
  DType type;
  double origin;

  /// The rate at which a head's steepest factor grows.
  double rate(const Shape& shape, Index head) const {
    const double* first = &log_decay[head * shape.key_dim / 2];
    return -*std::min_element(first, first + shape.key_dim / 2);
  }

  /// Whether the rows that are lost are those that it would lose. A row is lost if its factor or an
  /// earlier key's is infinite, and may be if a product with them is. A mask that multiplies also
  /// lets the future spread its NaN to earlier rows.
  bool gives_pattern(const Mismatch& output, double largest_input) const {
    const Index tokens = output.inputs.tokens();
    const double sure = log_of_largest(type);
    const double possible = sure - std::log(4 * largest_input * largest_input);
    // A softmax survives a score of −∞, so attention may last a few tokens longer.
    const double grace = output.inputs.attention ? 16 : 1;
    for (Index lane = 0; lane < output.lanes(); ++lane) {
      const double growth = rate(output.inputs.spec.shape, output.place(lane, 0).head);
      const bool may_overflow =
          growth * std::max(real(tokens - 1) - origin, real(tokens - 1)) > possible;
      Index lost = 0;
      bool has_stray_loss = false;
      for (Index m = 0; m < tokens; ++m) {
        const double exponent = growth * std::abs(real(m) - origin);
        if (!is_lost(output, lane, m)) {
          if (exponent > sure + growth * grace) return false;
          continue;
        }
        ++lost;
        has_stray_loss |= exponent < possible && growth * real(tokens - 1 - m) < possible;
      }
      const bool ends_lost = is_lost(output, lane, tokens - 1);
      if (lost > 0 && !(may_overflow && ends_lost && (lost == tokens || !has_stray_loss)))
        return false;
    }
    return true;
  }
};

/// `spec` is the case's own, or one with another scale base.
std::optional<std::string> explain_by_growing_factor(const Mismatch& output, const Spec& spec) {
  const Case& inputs = output.inputs;
  const double largest_input = peak(inputs.q.floats(), peak(inputs.k.floats(), 1));
  const std::vector<double> log_zeta = DecayParts(spec).log_zeta;
  const bool is_half = inputs.expected->dtype() == DType::f16 || inputs.k.dtype() == DType::f16 ||
                       hidden_type(output.theirs) == DType::f16;
  for (const DType type : {is_half ? DType::f16 : DType::f32, is_half ? DType::f32 : DType::f16}) {
    for (const auto& [symbol, table] :
         {std::pair("ζ", &log_zeta), std::pair("λ", &spec.log_decay)}) {
      for (const double origin :
           {-static_cast<double>(inputs.position), real(inputs.tokens()) / 2}) {
        const Textbook formula = {*table, type, origin};
        if (!formula.gives_pattern(output, largest_input)) continue;
        const double token = origin + log_of_largest(type) / -std::ranges::min(*table);
        return concat("Its rows stop being finite just as if it multiplied k by ", symbol,
                      "^(−n), which overflows ", name_of(type), " near token ",
                      static_cast<Index>(std::clamp(token, 0.0, real(inputs.tokens()))),
                      ". Take decay relative to a chunk, so that no exponent grows with position.");
      }
    }
  }
  return std::nullopt;
}

/// γ^(m−n) for all m and n, times a mask of zeros and ones, loses the rows that have a long future.
std::optional<std::string> explain_by_masked_future(const Mismatch& output) {
  const std::vector<double> log_gamma = DecayParts(output.inputs.spec).log_gamma;
  for (const DType type : {DType::f32, DType::f16}) {
    const auto is_otherwise = [&](Index lane, Index token) {
      const double growth = -log_gamma[output.place(lane, token).head];
      const double excess =
          growth * real(output.inputs.tokens() - 1 - token) - log_of_largest(type);
      return is_lost(output, lane, token) ? excess < -1 : excess > 1;
    };
    if (output.first_place(is_otherwise)) continue;
    return concat("It raises γ to the power m − n for later keys too, which overflows ",
                  name_of(type),
                  ", and a mask of zeros turns that into NaN. Mask the exponent, not the power.");
  }
  return std::nullopt;
}

/// Whether each lane is first lost where the running sum of its gates, which starts again with each
/// chunk, passes `limit`. A mask that multiplies spreads the NaN to the start of that chunk.
bool is_lost_with_gate_sums(const Mismatch& output, const std::vector<float>& gates, Index chunk,
                            double limit, double margin) {
  const Index tokens = output.inputs.tokens();
  const Index channels = output.inputs.spec.gate_dim();
  for (Index lane = 0; lane < output.lanes(); ++lane) {
    Index first_lost = 0;
    while (first_lost < tokens && !is_lost(output, lane, first_lost)) ++first_lost;
    bool may_be_lost = first_lost == tokens;
    for (Index start = 0; start <= first_lost && start < tokens; start += chunk) {
      for (Index c = 0; c < channels; ++c) {
        const float* g = &gates[lane * tokens * channels + c];
        // No difference of two sums has the chunk's first gate.
        double sum = 0;
        for (Index t = start + 1; t < std::min(tokens, start + chunk); ++t) {
          sum -= g[t * channels];
          if (sum > limit + 1 && t < first_lost) return false;
        }
        may_be_lost |= first_lost < start + chunk && sum - g[start * channels] > limit - margin;
      }
    }
    if (!may_be_lost) return false;
  }
  return true;
}

std::optional<std::string> explain_by_gate_sums(const Mismatch& output) {
  const Case& inputs = output.inputs;
  if (!inputs.g) return std::nullopt;
  const std::vector<float> gates = inputs.g->floats();
  const double margin = std::log(4 * peak(inputs.q.floats(), peak(inputs.k.floats(), 1)));
  const auto fits = [&](double limit) {
    for (Index chunk = 2; chunk < 2 * inputs.tokens(); chunk *= 2) {
      if (is_lost_with_gate_sums(output, gates, chunk, limit, 2 * margin)) return true;
    }
    return false;
  };
  if (fits(std::numeric_limits<float>::max())) {
    return concat(
        "Its rows stop being finite where g is −∞, as when two running sums of gates are "
        "subtracted: ∞ − ∞ is NaN. ",
        kSumGatesApart);
  }
  for (const DType type : {DType::f32, DType::f16}) {
    if (!fits(log_of_largest(type))) continue;
    return concat(
        "Its rows stop being finite where a running sum of gates, G, passes −",
        static_cast<int>(log_of_largest(type)), ". There exp(−G) overflows ", name_of(type),
        ", as does exp(G_m − G_n) for a later key n. Take exp only of G_m − G_n, and mask "
        "the exponent, not the power.");
  }
  return std::nullopt;
}

std::optional<std::string> explain_by_missing_scale_base(const Mismatch& output) {
  DecayParts decay(output.inputs.spec);
  if (!std::isfinite(decay.scale_base)) return std::nullopt;
  for (double& value : decay.log_zeta) value = std::min(0.0, value * decay.scale_base);
  Case steep = output.inputs;
  steep.spec.log_decay = decay.log_decay();
  const std::vector<float> right = run_case(*make_cpu_runner({}), steep, Form::chunkwise).output;
  if (!finite_values_match(output, {right.begin(), right.end()})) return std::nullopt;
  const auto found = explain_by_growing_factor(output, steep.spec);
  return found ? std::optional(concat("It has ζ with no scale base. ", *found)) : std::nullopt;
}

std::optional<std::string> explain_by_softmax(const Mismatch& output, const Place& first) {
  if (!output.inputs.attention) return std::nullopt;
  const Variant right = Variant::right(output.inputs);
  const Index lane = first.stream * output.inputs.spec.shape.heads + first.head;
  const double score = Imitation(output.inputs, right, lane).largest_score(first.token);
  for (const DType type : {DType::f32, DType::f16}) {
    if (score + std::log(first.token + 1) < log_of_largest(type)) continue;
    return concat("A score there is ", score, ", and its exponential overflows ", name_of(type),
                  ". Subtract each row's largest score before the softmax.");
  }
  return std::nullopt;
}

/// Finite inputs give an infinity only by overflowing, and once it is in a state it stays.
std::optional<std::string> explain_by_infinities(const Mismatch& output, const Place& first) {
  bool has_infinity = false;
  bool is_past_float16 = true;
  for (std::size_t i = 0; i < output.theirs.size(); ++i) {
    has_infinity |= std::isinf(output.theirs[i]);
    if (std::isfinite(output.theirs[i])) continue;
    is_past_float16 &= std::log(2 * std::abs(output.ours[i])) > log_of_largest(DType::f16);
  }
  if (is_past_float16) return "The values that it loses are themselves too large for float16.";
  const auto recovers = [&](Index lane, Index token) {
    return token > 0 && is_lost(output, lane, token - 1) && !is_lost(output, lane, token);
  };
  if (!has_infinity || first.token == 0 || output.first_place(recovers)) return std::nullopt;
  return concat("Its output is right up to token ", first.token,
                " and infinite from there on, which finite inputs give only by overflowing.");
}

}  // namespace

std::optional<std::string> explain_lost_rows(const Mismatch& output) {
  if (auto found = explain_by_gate_sums(output)) return found;
  if (auto found = explain_by_growing_factor(output, output.inputs.spec)) return found;
  return explain_by_masked_future(output);
}

std::optional<std::string> explain_overflow(const Mismatch& output) {
  if (finite_values_match(output, output.ours)) {
    const Place first =
        *output.first_place([&](Index lane, Index token) { return is_lost(output, lane, token); });
    if (auto found = explain_lost_rows(output)) return found;
    if (auto found = explain_by_softmax(output, first)) return found;
    if (auto found = explain_by_infinities(output, first)) return found;
  }
  // With no finite value left, any steep enough ζ would do, and that is no evidence.
  const bool has_finite =
      std::ranges::any_of(output.theirs, [](double x) { return std::isfinite(x); });
  return has_finite ? explain_by_missing_scale_base(output) : std::nullopt;
}

}  // namespace retain::detail
