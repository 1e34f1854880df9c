// Mistakes in how scores are summed: timing, state, masks and normalisers.
#include "base/strings/counts.hpp"
#include "check/diagnosis/catalogue.hpp"

namespace retain::detail {
namespace {

/// A normaliser's chunk leaves no mark at its first boundary, so every size up to this is tried.
constexpr Index kLongestOddChunk = 128;

/// Adds each of torchscale's normalisers through `add_one(description)`.
template <class AddOne>
void add_torchscale_normalisers(Index tokens, const AddOne& add_one) {
  add_one("√S_t, where S_t = 1 + γ + … + γ^t, as torchscale's recurrent form does").normaliser =
      Normaliser::root_sum;
  add_one("√S_t and by its sum of absolute scores, as torchscale's parallel form does").normaliser =
      Normaliser::absolute_scores;
  add_one("√S_t and by the size of its sum of scores, as the RetNet paper does").normaliser =
      Normaliser::signed_scores;
  for (Index chunk = 2; chunk <= kLongestChunk; chunk += chunk < kLongestOddChunk ? 1 : chunk) {
    Variant& variant =
        add_one(concat("what torchscale's chunkwise form does, in chunks of ", chunk));
    variant.normaliser = Normaliser::chunkwise;
    variant.chunk = chunk;
    if (chunk >= tokens) break;
  }
}

}  // namespace

void Catalogue::add_ungated_mistakes() {
  if (case_.attention) {
    add_masks();
    add_kept_tokens();
    add_biases();
    add_llama();
  } else {
    add_lags();
    add_early_reads();
    add_folds();
    add_lost_states();
    add_normalisers();
    add_conventions();
  }
  add_leaks();
  add_other_operator();
}

void Catalogue::add_lag(const Lag& lag, Index chunk, const std::string& terms) {
  for (const bool is_gamma_alone : {false, true}) {
    if (is_gamma_alone && !decay_.has_zeta()) return;
    Variant& variant = add("decay_timing", "It applies ", is_gamma_alone ? "γ" : "the decay",
                           " a step ", lag.steps > 0 ? "early: " : "late: ", terms, " once ",
                           lag.steps > 0 ? "more" : "less", " than it should.");
    variant.lag = lag;
    variant.lag.is_gamma_alone = is_gamma_alone;
    if (chunk > 0) variant.chunk = chunk;
  }
}

void Catalogue::add_lags() {
  const bool has_state = !case_.initial_state.empty();
  for (const int steps : {1, -1}) {
    const Lag earlier_tokens = {.steps = steps, .on_own_chunk = true, .on_earlier_chunks = true};
    for (const bool on_state : {false, true}) {
      if (on_state && !has_state) break;
      Lag lag = earlier_tokens;
      lag.on_initial_state = on_state;
      add_lag(lag, 0, "every earlier token decays");
      lag.on_own_token = true;
      add_lag(lag, 0, "every token, the current one too, decays");
    }
    if (has_state)
      add_lag({.steps = steps, .on_initial_state = true}, 0, "the initial state decays");
    for (const Index chunk : chunks_) {
      add_lag({.steps = steps, .on_earlier_chunks = true, .on_initial_state = true}, chunk,
              concat("the state carried between chunks of ", chunk, " decays"));
    }
  }
}

void Catalogue::add_early_reads() {
  for (const int steps : {-1, 0}) {
    Variant& variant = add("decay_timing", "It reads the state before adding the current token.");
    variant.lag = {
        .steps = steps, .on_own_chunk = true, .on_earlier_chunks = true, .on_initial_state = true};
    variant.hides_own_token = true;
  }
}

void Catalogue::add_folds() {
  for (const Index chunk : chunks_) {
    for (const Index steps : {chunk - 1, chunk + 1, Index{1}, Index{0}}) {
      Variant& variant =
          add("decay_timing", "From one chunk of ", chunk, " to the next, its state decays by ",
              count_of(steps, "step"), " and not by ", chunk, ".");
      variant.chunk = chunk;
      variant.fold_steps = steps;
    }
  }
}

void Catalogue::add_lost_states() {
  if (!case_.initial_state.empty() && shape_.key_dim == shape_.value_dim) {
    add("state_layout", "It takes the initial state as [Dv, Dk].").transposes_initial_state = true;
  }
  if (!case_.initial_state.empty()) {
    add("state_dropped", "It ignores the initial state.").ignores_initial_state = true;
  }
  for (const Index chunk : chunks_) {
    for (const Index kept : {0, 1}) {
      Variant& variant =
          add("state_dropped",
              kept == 0 ? "It drops the state" : "It overwrites the state instead of adding to it",
              " at the boundaries between chunks of ", chunk, " tokens.");
      variant.chunk = chunk;
      variant.chunks_kept = kept;
      Mistake on_absolute_grid = mistakes_.back();
      if (kept == 0 && !case_.initial_state.empty()) {
        Variant& afresh = add_in_chunks(chunk, "state_dropped", "It starts each chunk of ", chunk,
                                        " tokens with no state, and the first too.");
        afresh.chunks_kept = 0;
        afresh.ignores_initial_state = true;
      }
      if (case_.position % chunk == 0) continue;
      on_absolute_grid.variant.chunk_offset = static_cast<Index>(case_.position % chunk);
      mistakes_.push_back(std::move(on_absolute_grid));
    }
  }
  if (first_wrong_token_ == 0) return;
  add("state_dropped", "It drops the state once, before token ", first_wrong_token_, ".")
      .forgets_at = first_wrong_token_;
}

void Catalogue::add_normalisers() {
  const auto add_one = [&](const std::string& divisor) -> Variant& {
    return add("normaliser", "It divides each output by ", divisor, ".");
  };
  add_torchscale_normalisers(case_.tokens(), add_one);
  add_one("S_t = 1 + γ + … + γ^t").normaliser = Normaliser::sum;
  add_head_norms(Normaliser::root_mean_square);
  add_head_norms(Normaliser::layer_norm);
}

void Catalogue::add_head_norms(Normaliser norm) {
  for (const double epsilon : {1e-6, 1e-5, 1e-8, 0.0}) {
    Variant& variant = add("normaliser", "Its output has been through the per-head ",
                           norm == Normaliser::layer_norm ? "layer" : "RMS",
                           " norm, with an epsilon of ", epsilon, ".");
    variant.normaliser = norm;
    variant.norm_epsilon = epsilon;
  }
}

/// Whole implementations, which differ from a case in several things at once.
void Catalogue::add_conventions() {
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
  mistakes_.back().advice = " If that is meant, give --preset retnet --layout half.";
  follow("Jamie-Stirling/RetNet: ζ, log-spaced γ and no scale", rope,
         decay(log_spaced(), usual_zeta(Spec::kScaleBase)))
      .spec.scale = 1;
  const std::string torchscale = "torchscale: θ = 10000^(−i/(P − 1)), γ = 1 − 2^(−5−h) and no ζ";
  const std::vector<Angle> linspace = linspace_thetas();
  follow(torchscale, linspace, retnet);
  add_torchscale_normalisers(case_.tokens(), [&](const std::string& divisor) -> Variant& {
    return follow(concat(torchscale, ", with each output divided by ", divisor), linspace, retnet);
  });
}

void Catalogue::add_masks() {
  const auto add_mask = [&](Mask mask, Index block) {
    AttentionOptions& options =
        *add("mask", "Its mask is ",
             mask == Mask::causal   ? "causal, with no window or blocks"
             : mask == Mask::window ? concat("a window of ", block, ", the current token included")
                                    : concat("blockwise, with blocks of ", block),
             ".")
             .attention;
    options.mask = mask;
    options.block = block;
    if (mask != Mask::window) options.keep = 0;
  };
  add_mask(Mask::causal, 0);
  const Index own = base_.attention->block;
  std::set<Index> sizes = chunks_;
  sizes.insert({own - 1, own, own + 1, own / 2, 2 * own});
  for (const Index size : sizes) {
    if (size < 1) continue;
    add_mask(Mask::window, size);
    add_mask(Mask::blockwise, size);
    Variant& variant = add("mask", "Its queries see only their own block of ", size, ".");
    variant.chunk = size;
    variant.chunks_kept = 0;
  }
}

void Catalogue::add_leaks() {
  add("mask", "It has no causal mask: queries see later keys too.").later_keys = case_.tokens();
  add("mask", "Its mask is off by one: each query sees one later key.").later_keys = 1;
  for (const Index chunk : chunks_) {
    Variant& variant = add("mask", "It has no mask within chunks of ", chunk,
                           ": queries see the later keys of their own.");
    variant.chunk = chunk;
    variant.sees_own_chunk = true;
  }
}

void Catalogue::add_kept_tokens() {
  const AttentionOptions& own = *base_.attention;
  if (own.mask != Mask::window) return;
  for (const Index keep : std::set<Index>{0, 1, 2, 4, 8, own.keep - 1, own.keep + 1}) {
    if (keep < 0 || keep == own.keep) continue;
    add("keep", "It keeps ", count_of(keep, "token"), " beside the window, and not ", own.keep, ".")
        .attention->keep = keep;
    if (keep == 0) continue;
    Variant& in_place = add("keep", "It keeps ", count_of(keep, "token"),
                            " beside the window, and not ", own.keep, ", at their true distance.");
    in_place.attention->keep = keep;
    in_place.kept_shift.reset();
  }
  if (own.keep == 0) return;
  if (own.keep < own.block) {
    add("keep", "It counts the kept tokens as a part of the window.").attention->block -= own.keep;
  }
  const char* right = "min(m, K + W − 1) − n.";
  add("keep", "It leaves kept keys at their true distance, m − n, and not at ", right)
      .kept_shift.reset();
  for (const Index shift : {-1, 1}) {
    add("keep", "Its kept keys are one token ", shift > 0 ? "further" : "nearer", " than ", right)
        .kept_shift = shift;
  }
}

void Catalogue::add_llama() {
  Spec& spec = add("convention", "It follows Llama: pairs (i, i + Dk/2), and RoPE with no ζ.").spec;
  spec = Spec::rope(shape_);
  spec.layout = PairLayout::half;
  spec.scale = base_.spec.scale;
  mistakes_.back().advice = " If that is meant, give --preset rope --layout half.";
}

void Catalogue::add_biases() {
  const std::vector<double>& own = base_.attention->alibi_slopes;
  const auto add_slopes = [&](const std::vector<double>& slopes, const char* text) {
    add("alibi", text).attention->alibi_slopes = slopes;
  };
  add_slopes({}, "It adds no ALiBi bias.");
  add_slopes(alibi_slopes(shape_.heads), "It adds an ALiBi bias with BLOOM's slopes.");
  add_slopes(times(own, *base_.spec.scale), "It multiplies the ALiBi bias by the scale too.");
  add_slopes(times(own, -1), "Its ALiBi bias has the wrong sign.");
}

void Catalogue::add_other_operator() {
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

}  // namespace retain::detail
