// The catalogue of mistakes. Each is the case's own operator with one thing changed.
#include <algorithm>
#include <cmath>
#include <set>

#include "check/decay_parts.hpp"
#include "check/diagnosis/variant.hpp"
#include "core/fail.hpp"

namespace retain::detail {
namespace {

constexpr Index kLongestChunk = 8192;
/// A normaliser's chunk leaves no mark at its first boundary, so every size up to this is tried.
constexpr Index kLongestOddChunk = 128;

double real(Index count) { return static_cast<double>(count); }

class Catalogue {
 public:
  Catalogue(const Case& inputs, Index first_wrong_token)
      : case_(inputs),
        shape_(inputs.spec.shape),
        pairs_(shape_.key_dim / 2),
        turning_(*shape_.rotary_dim / 2),
        decay_(inputs.spec),
        first_wrong_token_(first_wrong_token) {
    chunks_ = {first_wrong_token, first_wrong_token / 2};
    for (Index size = 2; size <= kLongestChunk; size *= 2) chunks_.insert(size);
    std::erase_if(chunks_, [&](Index size) { return size < 1 || size >= inputs.tokens(); });
  }

  std::vector<Mistake> list(double factor) && {
    add_pairings();
    add_rotations();
    add_thetas();
    add_scales(factor);
    add_zetas();
    add_gammas();
    if (case_.attention) {
      add_masks();
      add_biases();
    } else {
      add_lags();
      add_lost_states();
      add_normalisers();
      add_conventions();
    }
    add_other_operator();
    add_roundings();
    return std::move(mistakes_);
  }

 private:
  /// Returns the variant, for the caller to change before the next is added.
  template <class... Parts>
  Variant& add(const char* cause, const Parts&... description) {
    Variant variant = {.spec = case_.spec, .attention = case_.attention};
    return mistakes_.emplace_back(Mistake{cause, concat(description...), std::move(variant)})
        .variant;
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
  static std::vector<double> times(std::vector<double> values, double factor) {
    for (double& value : values) value = factor == 0 ? 0 : value * factor;
    return values;
  }

  void add_pairings() {
    const bool is_half = case_.spec.layout == PairLayout::half;
    add("pair_layout", "It pairs channels ",
        is_half ? "(2i, 2i + 1), where the case has (i, i + Dk/2)."
                : "(i, i + Dk/2), where the case has (2i, 2i + 1).")
        .spec.layout = is_half ? PairLayout::interleaved : PairLayout::half;
    if (*shape_.kv_heads == shape_.heads) return;
    add("head_grouping", "Its head h reads key/value head h mod ", *shape_.kv_heads,
        ", where neighbouring heads should share one.")
        .deals_heads_in_turn = true;
  }

  void add_rotations() {
    add("rotation", "It does not rotate q and k.").spec.theta.assign(shape_.heads * pairs_, {});
    for (Angle& theta : add("rotation", "It rotates the opposite way.").spec.theta) {
      theta.units = 0 - theta.units;
    }
    add("rotation", "It rotates k, but not q.").turns_queries = false;
    add("rotation", "It rotates q, but not k.").turns_keys = false;
    for (const Index channels : {shape_.key_dim, pairs_ / 2 * 2, pairs_ / 4 * 2}) {
      Spec& spec = add("rotation", "It rotates ", channels, " channels with the usual θ.").spec;
      spec.shape.rotary_dim = channels;
      spec.theta = Spec::rope(spec.shape).theta;
    }
    for (const Index chunk : chunks_) {
      Variant& variant = add("position", "Its positions start again every ", chunk, " tokens.");
      variant.chunk = chunk;
      variant.restarts_positions = true;
    }
    if (case_.position == 0 || case_.initial_state.empty()) return;
    add("position", "It counts positions from 0, but the initial state goes on from ",
        case_.position, ".")
        .ignores_start_position = true;
  }

  void add_thetas() {
    if (turning_ == 0) return;
    add("theta", "Its θ is 10000^(−i/(P − 1)), which ends at exactly 1e-4, as in torchscale.")
        .spec.theta = linspace_thetas();
    for (const double base : {1e4, 1e2, 1e3, 5e4, 1e5, 5e5, 1e6, 5e6, 1e7}) {
      add("theta", "Its θ is ", static_cast<Index>(base), "^(−i/P).").spec.theta =
          spaced_thetas(base, real(turning_));
    }
    add("theta", "Its θ is 10000^(−i/2P): the exponent counts pairs over channels.").spec.theta =
        spaced_thetas(10000, 2 * real(turning_));
    add("theta", "Its θ is 10000^(−2i/P): the exponent counts channels over pairs.").spec.theta =
        spaced_thetas(10000, real(turning_) / 2);
    add("theta", "Its θ runs across all heads together, so that each head has its own.")
        .spec.theta =
        thetas(10000, [&](Index head, Index pair) { return across_heads(head, pair); });
  }

  void add_scales(double factor) {
    const double own = *case_.spec.scale;
    const double key_dim = real(shape_.key_dim);
    const auto add_scale = [&](double scale, const char* what) {
      add("scale", "Its scale is ", scale, ", where the case has ", own, what).spec.scale = scale;
    };
    add_scale(1, ": it is missing.");
    add_scale(own * own, ": it is applied twice.");
    add_scale(2 * own, ": it is doubled.");
    add_scale(own / 2, ": it is halved.");
    add_scale(1 / std::sqrt(key_dim), ": that is 1/√Dk.");
    add_scale(1 / key_dim, ": that is 1/Dk.");
    add_scale(std::sqrt(key_dim), ": that is √Dk.");
    add_scale(std::pow(key_dim, -0.25), ": that is Dk^(−1/4).");
    add_scale(1 / std::sqrt(real(shape_.value_dim)), ": that is 1/√Dv.");
    add_scale(1 / std::sqrt(key_dim * real(shape_.heads)), ": that is 1/√(H·Dk).");
    if (!case_.attention && std::isfinite(factor) && factor != 0) add_scale(own * factor, ".");
  }

  void add_zetas() {
    const auto add_zeta = [&](const char* cause, std::vector<double> log_zeta,
                              const auto&... text) {
      add(cause, text...).spec.log_decay = decay(decay_.log_gamma, std::move(log_zeta));
    };
    if (decay_.has_zeta()) {
      add_zeta("zeta", times(decay_.log_zeta, 0), "It has no ζ: all pairs of a head decay alike.");
      add_zeta("zeta", times(decay_.log_zeta, -1),
               "Its ζ is inverted: q is divided by it and k multiplied, so distant keys grow.");
      std::vector<double> reversed = decay_.log_zeta;
      for (auto head = reversed.begin(); head != reversed.end(); head += pairs_) {
        std::reverse(head, head + turning_);
      }
      add_zeta("zeta", reversed, "Its ζ runs backwards: the slowest pair decays fastest.");
    }
    std::set<double> bases = {10, 100, 500, 1000, 10000, real(case_.tokens())};
    for (Index base = 1; base <= 65536; base *= 2) bases.insert(real(base));
    if (std::isfinite(decay_.scale_base))
      bases.insert({decay_.scale_base / 2, decay_.scale_base * 2});
    for (const double base : bases) {
      if (std::isfinite(decay_.scale_base)) {
        add_zeta("scale_base", times(decay_.log_zeta, decay_.scale_base / base),
                 "Its scale base is ", base, ", where the case has ", decay_.scale_base, ".");
      } else {
        add_zeta("zeta", usual_zeta(base), "It applies xPos's ζ with a scale base of ", base,
                 ", which the case does not have.");
      }
    }
  }

  void add_gammas() {
    const auto add_gamma = [&](std::vector<double> log_gamma, const auto&... text) {
      add("gamma", text...).spec.log_decay = decay(std::move(log_gamma), decay_.log_zeta);
    };
    const std::vector<double>& own = decay_.log_gamma;
    add_gamma(log_spaced(), "Its 1 − γ goes geometrically from 1/32 to 1/512 over the heads.");
    for (const int first : {5, 4, 6}) {
      add_gamma(powers_of_two(first), "Its γ is 1 − 2^(−", first, "−h).");
    }
    add_gamma(times(own, 0), "It has no decay per head: γ is 1.");
    add_gamma({own.rbegin(), own.rend()}, "It has the heads' γ in reverse order.");
    add_gamma(std::vector(own.size(), own[0]), "It gives every head the first one's γ.");
    add("gamma", "It has no decay at all.").spec.log_decay = times(decay_.log_zeta, 0);
    for (const DType type : {DType::bf16, DType::f16}) {
      const auto rounded = [type](std::vector<double> logarithms) {
        for (double& value : logarithms) value = std::log(round_to(type, std::exp(value)));
        return logarithms;
      };
      const std::string text = concat("It rounds the decay to ", name_of(type), ".");
      add("rounding", text).spec.log_decay = rounded(case_.spec.log_decay);
      add("rounding", text).spec.log_decay = decay(rounded(own), decay_.log_zeta);
    }
  }

  void add_lag(const Lag& lag, Index chunk, const std::string& terms) {
    for (const bool is_gamma_alone : {false, true}) {
      if (is_gamma_alone && !decay_.has_zeta()) return;
      Variant& variant = add("decay_timing", "It applies ", is_gamma_alone ? "γ" : "the decay",
                             " a step ", lag.steps > 0 ? "early: " : "late: ", terms, " once ",
                             lag.steps > 0 ? "more" : "less", " than it should.");
      variant.lag = lag;
      variant.lag.is_gamma_alone = is_gamma_alone;
      variant.chunk = chunk;
    }
  }

  void add_lags() {
    const bool has_state = !case_.initial_state.empty();
    for (const int steps : {1, -1}) {
      for (const bool on_state : {false, true}) {
        if (on_state && !has_state) break;
        add_lag({steps, true, true, true, on_state}, 0, "every token, the current one too, decays");
        add_lag({steps, false, true, true, on_state}, 0, "every earlier token decays");
      }
      if (has_state) add_lag({steps, false, false, false, true}, 0, "the initial state decays");
      for (const Index chunk : chunks_) {
        add_lag({steps, false, false, true, true}, chunk,
                concat("the state carried between chunks of ", chunk, " decays"));
      }
    }
    for (const int steps : {-1, 0}) {
      Variant& variant = add("decay_timing", "It reads the state before adding the current token.");
      variant.lag = {steps, false, true, true, true};
      variant.hides_own_token = true;
    }
  }

  void add_lost_states() {
    if (!case_.initial_state.empty()) {
      add("state_dropped", "It ignores the initial state.").ignores_initial_state = true;
    }
    for (const Index chunk : chunks_) {
      for (const Index kept : {0, 1}) {
        Variant& variant = add(
            "state_dropped",
            kept == 0 ? "It drops the state" : "It overwrites the state instead of adding to it",
            " at the boundaries between chunks of ", chunk, " tokens.");
        variant.chunk = chunk;
        variant.chunks_kept = kept;
      }
    }
    if (first_wrong_token_ == 0) return;
    add("state_dropped", "It drops the state once, before token ", first_wrong_token_, ".")
        .forgets_at = first_wrong_token_;
  }

  /// Adds each of torchscale's normalisers through `add_one(description)`.
  template <class AddOne>
  void add_torchscale_normalisers(const AddOne& add_one) {
    add_one("√S_t, where S_t = 1 + γ + … + γ^t, as torchscale's recurrent form does").normaliser =
        Normaliser::root_sum;
    add_one("√S_t and by its sum of absolute scores, as torchscale's parallel form does")
        .normaliser = Normaliser::absolute_scores;
    add_one("√S_t and by the size of its sum of scores, as the RetNet paper does").normaliser =
        Normaliser::signed_scores;
    for (Index chunk = 2; chunk <= kLongestChunk; chunk += chunk < kLongestOddChunk ? 1 : chunk) {
      Variant& variant =
          add_one(concat("what torchscale's chunkwise form does, in chunks of ", chunk));
      variant.normaliser = Normaliser::chunkwise;
      variant.chunk = chunk;
      if (chunk >= case_.tokens()) break;
    }
  }

  void add_normalisers() {
    const auto add_one = [&](const std::string& divisor) -> Variant& {
      return add("normaliser", "It divides each output by ", divisor, ".");
    };
    add_torchscale_normalisers(add_one);
    add_one("S_t = 1 + γ + … + γ^t").normaliser = Normaliser::sum;
    for (const double epsilon : {1e-6, 1e-5, 1e-8, 0.0}) {
      for (const Normaliser norm : {Normaliser::root_mean_square, Normaliser::layer_norm}) {
        Variant& variant = add("normaliser", "Its output has been through the per-head ",
                               norm == Normaliser::layer_norm ? "layer" : "RMS",
                               " norm, with an epsilon of ", epsilon, ".");
        variant.normaliser = norm;
        variant.norm_epsilon = epsilon;
      }
    }
  }

  /// Whole implementations, which differ from a case in several things at once.
  void add_conventions() {
    const std::vector<double> retnet = decay(powers_of_two(5), times(decay_.log_zeta, 0));
    const auto follow = [&](const std::string& text, const std::vector<Angle>& theta,
                            const std::vector<double>& log_decay) -> Variant& {
      Variant& variant = add("convention", "It follows ", text, ".");
      variant.spec = {shape_, theta, log_decay, PairLayout::interleaved,
                      1 / std::sqrt(real(shape_.key_dim))};
      return variant;
    };
    const std::vector<Angle> rope = Spec::rope(shape_).theta;
    follow("FLA: pairs (i, i + Dk/2), θ = 10000^(−i/P), γ = 1 − 2^(−5−h) and no ζ", rope, retnet)
        .spec.layout = PairLayout::half;
    follow("Jamie-Stirling/RetNet: ζ, log-spaced γ and no scale", rope,
           decay(log_spaced(), usual_zeta(Spec::kScaleBase)))
        .spec.scale = 1;
    const std::string torchscale = "torchscale: θ = 10000^(−i/(P − 1)), γ = 1 − 2^(−5−h) and no ζ";
    const std::vector<Angle> linspace = linspace_thetas();
    follow(torchscale, linspace, retnet);
    add_torchscale_normalisers([&](const std::string& divisor) -> Variant& {
      return follow(concat(torchscale, ", with each output divided by ", divisor), linspace,
                    retnet);
    });
  }

  void add_masks() {
    const auto add_mask = [&](Mask mask, Index block) {
      AttentionOptions& options =
          *add("mask", "Its mask is ",
               mask == Mask::causal ? "causal, with no window or blocks"
               : mask == Mask::window
                   ? concat("a window of ", block, ", the current token included")
                   : concat("blockwise, with blocks of ", block),
               ".")
               .attention;
      options.mask = mask;
      options.block = block;
    };
    add_mask(Mask::causal, 0);
    const Index own = case_.attention->block;
    std::set<Index> sizes = chunks_;
    sizes.insert({own - 1, own, own + 1, own / 2, 2 * own});
    for (const Index size : sizes) {
      if (size < 1) continue;
      add_mask(Mask::window, size);
      add_mask(Mask::blockwise, size);
    }
  }

  void add_biases() {
    const std::vector<double>& own = case_.attention->alibi_slopes;
    const auto add_slopes = [&](const std::vector<double>& slopes, const char* text) {
      add("alibi", text).attention->alibi_slopes = slopes;
    };
    add_slopes({}, "It adds no ALiBi bias.");
    add_slopes(alibi_slopes(shape_.heads), "It adds an ALiBi bias with BLOOM's slopes.");
    add_slopes(times(own, *case_.spec.scale), "It multiplies the ALiBi bias by the scale too.");
    add_slopes(times(own, -1), "Its ALiBi bias has the wrong sign.");
  }

  void add_other_operator() {
    if (case_.attention) {
      add("operator", "It has no softmax: it is retention, not attention.").attention.reset();
    } else {
      const char* text = "It has a softmax: it is attention, not retention.";
      add("operator", text).attention.emplace();
      Variant& without_gamma = add("operator", text);
      without_gamma.attention.emplace();
      without_gamma.spec.log_decay = decay_.log_zeta;
    }
  }

  void add_roundings() {
    for (const DType type : {DType::bf16, DType::f16}) {
      add("rounding", "It rounds q, k and v to ", name_of(type), ".").inputs = type;
      Variant& operands = add("rounding", "It rounds q, k and v to ", name_of(type),
                              ", before and after rotation.");
      operands.inputs = operands.rotated = type;
      if (case_.attention) continue;
      add("rounding", "It keeps the state in ", name_of(type), ".").state = type;
    }
    for (const DType type : {DType::f32, DType::bf16, DType::f16}) {
      add("rounding", "It computes position × θ in ", name_of(type), ", so its phases drift.")
          .angles = type;
    }
  }

  const Case& case_;
  const Shape& shape_;
  Index pairs_;
  Index turning_;
  DecayParts decay_;
  Index first_wrong_token_;
  std::set<Index> chunks_;
  std::vector<Mistake> mistakes_;
};

}  // namespace

std::vector<Mistake> usual_mistakes(const Case& inputs, Index first_wrong_token, double factor) {
  return Catalogue(inputs, first_wrong_token).list(factor);
}

}  // namespace retain::detail
