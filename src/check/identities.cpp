// The identities that tie retention to softmax attention, run through the real kernels on one
// stream in float32. docs/mathematics.md states them.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/fail.hpp"
#include "base/strings/counts.hpp"
#include "check/checks.hpp"
#include "check/error_measures.hpp"
#include "ops/spec.hpp"
#include "reference/attention.hpp"

namespace retain::detail {
namespace {

using Doubles = std::vector<double>;
using Floats = std::vector<float>;

/// The identities hold T×T matrices, of at most this many tokens and this many entries in all.
constexpr Index kMostTokens = 512;
constexpr double kMostScores = 0x1p22;
constexpr Index kLeastTokens = 8;
/// Scores of this size give weights whose logarithms keep float32's precision.
constexpr double kReadableScore = 4;
/// The largest score in the first-order limit: the next order is still well above rounding.
constexpr double kSmallScore = 0.2;
/// A quarter, with room for the third order.
constexpr double kResidualRatio = 0.3;
constexpr double kResidualRounding = 0x1p-22;
constexpr std::uint64_t kFarPosition = std::uint64_t{1} << 62;

template <class Values>
double norm(const Values& values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  return std::sqrt(squares);
}

/// From an empty state, and by a multiple of `period`.
Check check_moved(Runner& runner, Case inputs, std::uint64_t period, Form form,
                  const char* against) {
  inputs.initial_state.clear();
  inputs.position %= period;
  const Truth truth(inputs);
  Case moved = inputs;
  moved.position += kFarPosition - kFarPosition % period;
  return judged("position.offsets_only", against,
                truth.output_error(run_case(runner, moved, form).output),
                truth.tolerance(runner, form));
}

class Identities {
 public:
  Identities(Runner& runner, const Case& excerpt, Form form, std::vector<Check>& checks)
      : runner_(runner),
        form_(form),
        checks_(checks),
        options_(excerpt.attention.value_or(AttentionOptions{})),
        retention_(plain(excerpt.without_shared_queries())),
        shape_(retention_.spec.shape),
        tokens_(retention_.tokens()),

        unit_(of_unit_size(retention_)),
        one_hot_(unit_.with_values(one_hot_values(), tokens_)),
        scores_(run(one_hot_)) {}

  void check_all() {
    const double size = score_size();
    if (tokens_ < 2 || size == 0) {
      for (const char* name : {"softmax.scores", "softmax.restored", "softmax.first_order"}) {
        add(skipped(name, tokens_ < 2 ? "one token has the weight 1" : "every score is 0"));
      }
    } else {
      check_same_scores(size);
      check_softmax_restored();
      check_first_order(size);
    }
    check_offsets();
    check_rope();
    check_blockwise();
    if (options_.keep > 0) check_kept();
  }

  /// ‖retention − attention‖ / ‖attention‖
  double distance() { return relative_error(run(retention_), run(as_attention(retention_))); }

 private:
  /// Retention from an empty state, in float32.
  static Case plain(Case inputs) {
    inputs.attention.reset();
    inputs.initial_state.clear();
    for (Tensor* input : {&inputs.q, &inputs.k, &inputs.v}) {
      *input = make_tensor(input->label, input->dims, input->floats());
    }
    return inputs;
  }

  static Case as_attention(Case inputs, const AttentionOptions& options = {}) {
    inputs.attention = options;
    return inputs;
  }

  /// The power of two that brings a tensor's largest value to about 1.
  static double unit_factor(const Tensor& tensor) {
    const double largest = peak(tensor.floats());
    return largest > 0 ? std::exp2(-std::ilogb(largest)) : 1;
  }

  /// With q, k, v and the scale all about 1, far from the ends of float32's range.
  static Case of_unit_size(Case inputs) {
    for (Tensor* input : {&inputs.q, &inputs.k, &inputs.v}) {
      const double factor = unit_factor(*input);
      Floats values = input->floats();
      for (float& value : values) value = static_cast<float>(value * factor);
      *input = make_tensor(input->label, input->dims, values);
    }
    inputs.spec.scale = 1;
    return inputs;
  }

  static Case scaled(Case inputs, double factor) {
    *inputs.spec.scale *= factor;
    return inputs;
  }

  Floats run(const Case& inputs) { return run_case(runner_, inputs, form_).output; }
  void add(Check check) { keep_worst(checks_, std::move(check)); }

  Floats one_hot_values() const {
    Floats values(*shape_.kv_heads * tokens_ * tokens_);
    for (Index row = 0; row < *shape_.kv_heads * tokens_; ++row) {
      values[row * tokens_ + row % tokens_] = 1;
    }
    return values;
  }

  /// The largest score, or if the scores cancel, the size of their terms.
  double score_size() const {
    const Floats q = unit_.q.floats();
    const Floats k = unit_.k.floats();
    return peak(scores_,
                norm(q) * norm(k) / std::sqrt(real(unit_.q.size()) * real(unit_.k.size())));
  }

  /// weights [H, T, T] times the values.
  Doubles mix_values(const Doubles& weights, const Case& inputs) const {
    const Floats values = inputs.v.floats();
    Doubles output(shape_.heads * tokens_ * shape_.value_dim);
    for (Index row = 0; row < shape_.heads * tokens_; ++row) {
      const Index kv_head = row / tokens_ * *shape_.kv_heads / shape_.heads;
      for (Index n = 0; n <= row % tokens_; ++n) {
        const double weight = weights[row * tokens_ + n];
        const float* v = &values[(kv_head * tokens_ + n) * shape_.value_dim];
        for (Index c = 0; c < shape_.value_dim; ++c) {
          output[row * shape_.value_dim + c] += weight * v[c];
        }
      }
    }
    return output;
  }

  Doubles softmax(Doubles scores, const AttentionOptions& options) const {
    for (Index row = 0; row < shape_.heads * tokens_; ++row) {
      const Index m = row % tokens_;
      const std::span weights(&scores[row * tokens_], m + 1);
      const double slope = options.alibi_slopes.empty() ? 0 : options.alibi_slopes[row / tokens_];
      const std::uint64_t lookback = reference::lookback(options, retention_.position + m);
      for (Index n = 0; n <= m; ++n) {
        weights[n] -= static_cast<std::uint64_t>(m - n) <= lookback
                          ? slope * static_cast<double>(m - n)
                          : std::numeric_limits<double>::infinity();
      }
      const double largest = std::ranges::max(weights);
      double total = 0;
      for (double& weight : weights) total += weight = std::exp(weight - largest);
      for (double& weight : weights) weight /= total;
    }
    return scores;
  }

  /// With one-hot values retention returns its scores and attention its weights, whose logarithms
  /// are its scores less one constant for each query.
  void check_same_scores(double size) {
    const double factor = kReadableScore / size;
    const Floats weights = run(as_attention(scaled(one_hot_, factor)));
    Doubles from_attention;
    Doubles from_retention;
    for (Index row = 0; row < shape_.heads * tokens_; ++row) {
      const Index own = row * tokens_ + row % tokens_;
      for (Index i = row * tokens_; i < own; ++i) {
        from_attention.push_back(std::log(static_cast<double>(weights[i]) / weights[own]));
        from_retention.push_back(factor * (static_cast<double>(scores_[i]) - scores_[own]));
      }
    }
    add(judged("softmax.scores", "retention's scores are attention's",
               peak_error(from_retention, from_attention, kReadableScore), kFloat32Tolerance));
  }

  void check_softmax_restored() {
    // Retention has no score at the distance of a kept token.
    AttentionOptions options = options_;
    options.keep = 0;
    const Case attention = as_attention(retention_, options);
    const Truth truth(attention);
    const double factor =
        *retention_.spec.scale / unit_factor(retention_.q) / unit_factor(retention_.k);
    Doubles scores(scores_.begin(), scores_.end());
    for (double& score : scores) score *= factor;
    const Doubles restored = mix_values(softmax(scores, options), retention_);
    add(judged("softmax.restored", "their softmax gives attention",
               relative_error(run(attention), restored, truth.output_floor()),
               truth.tolerance(form_)));
  }

  /// attention = v̄ + ε/(m+1) · (retention(v) − retention(1)·v̄) + O(ε²)
  void check_first_order(double size) {
    const Case unit = scaled(unit_, 1 / size);
    const Floats of_values = run(unit);
    const Floats of_ones = run(unit.with_values(Floats(*shape_.kv_heads * tokens_, 1), 1));
    Doubles averaging(scores_.size());
    for (Index row = 0; row < shape_.heads * tokens_; ++row) {
      const Index count = row % tokens_ + 1;
      std::fill_n(&averaging[row * tokens_], count, 1 / static_cast<double>(count));
    }
    const Doubles mean = mix_values(averaging, unit);

    const auto residual = [&](double epsilon) {
      const Floats attention = run(as_attention(scaled(unit, epsilon)));
      Doubles rest(attention.size());
      for (Index i = 0; i < std::ssize(rest); ++i) {
        const Index row = i / shape_.value_dim;
        const double slope = (of_values[i] - of_ones[row] * mean[i]) * averaging[row * tokens_];
        rest[i] = attention[i] - mean[i] - epsilon * slope;
      }
      return norm(rest);
    };
    // Where the values are alike, each partial sum is as large as the whole, and is rounded.
    const double rounding = kResidualRounding * norm(unit.v.floats()) *
                                std::sqrt(real(shape_.heads / *shape_.kv_heads)) +
                            kFloat32Rounding * std::sqrt(real(tokens_)) * norm(mean);
    double ratio = 0;
    // A smaller ε only where the second order happens to be too slight to lead.
    for (const double epsilon : {kSmallScore, kSmallScore / 4, kSmallScore / 16}) {
      const double at_half = residual(epsilon / 2) - rounding;
      ratio = at_half <= 0 ? 0 : at_half / residual(epsilon);
      if (ratio <= kResidualRatio) break;
    }
    add(judged("softmax.first_order", "halving ε quarters the residual", ratio, kResidualRatio));
  }

  void check_offsets() {
    const std::uint64_t period = options_.mask == Mask::blockwise ? options_.block : 1;
    for (Case inputs : {retention_, as_attention(retention_, options_)}) {
      add(check_moved(runner_, std::move(inputs), period, form_, "both operators, moved to 2⁶²"));
    }
  }

  void check_rope() {
    Case rope = retention_;
    rope.spec =
        resolve(Spec::xpos({shape_.heads, shape_.key_dim, shape_.value_dim, shape_.kv_heads},
                           std::numeric_limits<double>::infinity()));
    const Doubles scores =
        reference::plain_rope_scores(Case::view(rope.q, 0), Case::view(rope.k, 0));
    for (const Case& inputs : {rope, as_attention(rope)}) {
      const Truth truth(inputs);
      const Doubles plain = mix_values(inputs.attention ? softmax(scores, {}) : scores, inputs);
      add(judged("position.rope", "ζ = 1 is plain RoPE",
                 relative_error(run(inputs), plain, truth.output_floor()), truth.tolerance(form_)));
    }
  }

  void check_blockwise() {
    const char* name = "mask.blockwise_local";
    const bool has_own = options_.mask == Mask::blockwise && 2 * options_.block < tokens_;
    const Index block = has_own ? options_.block : std::max<Index>(1, tokens_ / 5);
    if (tokens_ <= 2 * block) return add(skipped(name, "there are too few tokens"));
    Case causal = as_attention(retention_);
    causal.position = 0;
    Case blockwise = as_attention(causal, {Mask::blockwise, block});
    const Floats output = run(blockwise);
    const double tolerance =
        runner_.rounds_operands(blockwise) ? Truth(blockwise).tolerance(form_) : 0;
    const auto compare = [&](const Floats& other, Index first, Index last) {
      const Dims dims = causal.output_dims();
      add(judged(
          name, "causal for two blocks, blind beyond",
          peak_error(tokens_of(other, dims, first, last), tokens_of(output, dims, first, last)),
          tolerance));
    };
    compare(run(causal), 0, 2 * block);
    blockwise.k = change_tokens(blockwise.k, 0, block, -0.5F);
    blockwise.v = change_tokens(blockwise.v, 0, block, -0.5F);
    compare(run(blockwise), 2 * block, tokens_);
  }

  /// A query gets what causal attention gives it in a text of only the tokens that it sees.
  void check_kept() {
    const Index seen = std::min(tokens_, options_.keep + options_.block);
    const Case kept = as_attention(retention_, options_);
    const Floats output = run(kept);
    const Dims dims = kept.output_dims();
    Case causal =
        as_attention(retention_, {.alibi_slopes = options_.alibi_slopes}).excerpt(0, seen, 1);
    add(judged("mask.kept_causal", "causal attention until a token drops, to the bit",
               peak_error(tokens_of(output, dims, 0, seen), run(causal)), 0));
    const char* name = "mask.kept_closes_up";
    if (seen == tokens_) return add(skipped(name, "there are too few tokens"));
    for (const auto input : {&Case::q, &Case::k, &Case::v}) {
      const Tensor& whole = kept.*input;
      Floats values = whole.floats();
      const Index width = whole.dims[3];
      for (Index head = 0; head < whole.dims[1]; ++head) {
        float* rows = &values[head * tokens_ * width];
        std::copy(rows + (tokens_ - options_.block) * width, rows + tokens_ * width,
                  rows + options_.keep * width);
      }
      causal.*input =
          make_tensor(whole.label, (causal.*input).dims, tokens_of(values, whole.dims, 0, seen));
    }
    const Truth truth(kept);
    // One row may cancel to nearly nothing, so it is judged by the size of the values.
    add(judged(name, "causal attention without the dropped tokens",
               relative_error(tokens_of(output, dims, tokens_ - 1, tokens_),
                              tokens_of(run(causal), causal.output_dims(), seen - 1, seen),
                              peak(kept.v.floats())),
               truth.tolerance(form_)));
  }

  Runner& runner_;
  Form form_;
  std::vector<Check>& checks_;
  AttentionOptions options_;  ///< The case's own mask and bias, if it has them.
  Case retention_;
  Shape shape_;
  Index tokens_;
  Case unit_;
  Case one_hot_;
  Floats scores_;  ///< Retention's for `unit_`, [H, T, T]
};

}  // namespace

void check_identities(Runner& runner, const Case& inputs, Form form, Report& report) {
  const Index tokens = inputs.tokens();
  const double fitting = std::sqrt(kMostScores / static_cast<double>(inputs.spec.shape.heads));
  const Index length =
      std::min(tokens, std::clamp(static_cast<Index>(fitting), kLeastTokens, kMostTokens));

  if (has_gates(inputs.spec)) {
    for (const char* name : {"softmax.scores", "softmax.restored", "softmax.first_order",
                             "position.rope", "mask.blockwise_local"}) {
      keep_worst(report.checks, skipped(name, "attention has no gates and no delta rule"));
    }
    if (inputs.spec.gate == Gate::channel && inputs.turns()) {
      keep_worst(report.checks, skipped("position.offsets_only",
                                        "a pair's two gates do not commute with its rotation"));
      return;
    }
    keep_worst(report.checks,
               check_moved(runner, inputs.excerpt(0, length, 1), 1, form, "itself, moved to 2⁶²"));
    return;
  }
  Identities start(runner, inputs.excerpt(0, length, 1), form, report.checks);
  start.check_all();
  report.measurements.push_back(
      {"softmax.distance", start.distance(),
       "‖retention − attention‖ / ‖attention‖, from the same scores. They are not meant to be "
       "equal: attention's weights are positive and sum to 1, and retention's are the scores "
       "themselves. Dropping the softmax is what lets the past fold into a fixed state."});
  if (length == tokens) return;
  Identities(runner, inputs.excerpt(tokens - length, length, 1), form, report.checks).check_all();
  report.notes.push_back(concat("The identities ran on sampled rows: the first and the last ",
                                length, " of ", count_of(tokens, "token"), "."));
}

}  // namespace retain::detail
