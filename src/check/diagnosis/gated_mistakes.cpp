// Mistakes with gates and with the delta rule.
#include <numbers>

#include "check/diagnosis/catalogue.hpp"

namespace retain::detail {
namespace {

/// The roundings of a shorter sum are like any others.
constexpr Index kShortestCancellingSum = 8;

std::vector<Delay> usual_delays() {
  using Edge = Delay::Edge;
  std::vector<Delay> delays;
  for (const Index tokens : {1, -1}) {
    for (const Edge edge : {Edge::zero, Edge::other_end, Edge::nearest}) {
      delays.push_back({tokens, edge});
    }
  }
  return delays;
}

}  // namespace

void Catalogue::add_gated_mistakes() {
  if (case_.g) {
    add_gate_uses();
    add_gate_timings();
  }
  // Before the sums, since with steep gates one that never starts again looks the same.
  add_lost_states();
  if (case_.g) {
    add_gate_sums();
    add_rounded_gates();
  }
  if (case_.beta) {
    add_predictions();
    add_betas();
  }
  add_early_reads();
  add_carries();
  add_swap();
  add_head_norms(Normaliser::root_mean_square);
}

void Catalogue::add_gate_uses() {
  using Use = GateRule::Use;
  const auto add_factor = [&](double factor, const char* text) {
    add("gate", text).gate.factors.assign(shape_.heads, factor);
  };
  add_factor(0, "It ignores the gate.");
  add("gate", "It takes the gate for a factor: it multiplies the state by g, and not by exp(g).")
      .gate.use = Use::factor;
  add("gate", "It takes the factor for a logarithm: it multiplies the state by exp(exp(g)).")
      .gate.use = Use::exponential_twice;
  add_factor(std::numbers::ln2, "It decays by 2^g, and not by exp(g): exp2 needs g / ln 2.");
  add_factor(std::numbers::log2e, "It divides g by ln 2 as if for exp2, but then takes exp.");
  add_factor(-1, "Its gate has the wrong sign, so that the state grows.");
  add_factor(2, "It applies the gate twice.");
  for (const double least : {-1, -3, -5}) {
    add("gate", "It clamps g at ", least, ".").gate.least = least;
  }
  if (shape_.heads > 1) {
    add("gate", "It gives all heads the first one's gate.").gate.use = Use::first_head;
    mistakes_.back().is_rare = true;
  }
  if (case_.spec.gate != Gate::channel) return;
  add("gate", "It gives all channels the first one's gate.").gate.use = Use::first_channel;
  add("gate", "It gives all channels the mean of their gates.").gate.use = Use::mean;
  if (shape_.key_dim != shape_.value_dim) return;
  add("gate", "It decays the channels of v and not those of k, as if the state were transposed.")
      .gate.use = Use::on_values;
}

void Catalogue::add_gate_timings() {
  for (const Delay& delay : usual_delays()) {
    add("gate_timing", "It applies each gate a token ",
        delay.tokens > 0 ? "late: token t decays the state by g[t − 1]."
                         : "early: token t decays the state by g[t + 1].")
        .gate.delay = delay;
  }
  add("gate_timing", "It decays the state after adding a token, so that the token decays too.")
      .gate.follows_write = true;
  for (const Index chunk : chunks_) {
    add_in_chunks(chunk, "gate_timing", "It applies each gate a token late, and drops the last of ",
                  "each chunk of ", chunk, ": its running sum leaves out the current token.")
        .gate.sum = GateRule::Sum::exclusive;
  }
}

void Catalogue::add_gate_sums() {
  using Sum = GateRule::Sum;
  std::set<Index> spans = chunks_;
  spans.insert(0);
  for (const Index chunk : spans) {
    const std::string where = chunk > 0 ? concat(" in chunks of ", chunk) : "";
    const auto add_sum = [&](const auto&... text) -> GateRule& {
      return add_in_chunks(chunk, "gate_sum", text...).gate;
    };
    add_sum("It takes the running sum of the gates", where, " twice.").sum = Sum::twice;
    add_sum("It takes the gates", where, " for their running sum.").sum = Sum::missing;
    if (chunk > 0) {
      add_sum("Its running sum of gates does not start again with each chunk of ", chunk, ".").sum =
          Sum::never_reset;
    }
    if (chunk > 0 && chunk < kShortestCancellingSum) continue;
    for (const DType type : {DType::f32, DType::bf16, DType::f16}) {
      for (const bool rounds_each_addition : {false, true}) {
        GateRule& rule = add_sum("It subtracts running sums of the gates", where,
                                 ", which cancel in ", name_of(type), ". ", kSumGatesApart);
        rule.sums = type;
        rule.rounds_each_addition = rounds_each_addition;
      }
    }
  }
}

void Catalogue::add_rounded_gates() {
  for (const DType type : {DType::bf16, DType::f16}) {
    add("rounding", "It rounds g to ", name_of(type), ".").gate.logarithms = type;
    add("rounding", "It rounds exp(g) to ", name_of(type), ".").gate.decays = type;
  }
}

void Catalogue::add_predictions() {
  add("delta_rule", "Its delta rule reads the state before its decay, and not after it.")
      .prediction = Prediction::before_decay;
  add("delta_rule", "It has no delta rule: it writes β·v, and subtracts nothing.").prediction =
      Prediction::missing;
  add("delta_rule", "Its delta rule adds the state's prediction to v, and does not subtract it.")
      .prediction = Prediction::negated;
  std::set<Index> spans = chunks_;
  spans.insert(case_.tokens());
  for (const Index chunk : spans) {
    const auto add_one = [&](Prediction prediction, const char* text) {
      add_in_chunks(chunk, "delta_rule", "Within a chunk of ", chunk, ", its delta rule ", text)
          .prediction = prediction;
    };
    add_one(Prediction::chunk_missing, "sees no earlier token: the triangular solve is missing.");
    add_one(Prediction::chunk_negated, "solves with I − A, where it should with I + A.");
    add_one(Prediction::chunk_undecayed, "has no decay on the products of two keys.");
    add_one(Prediction::chunk_first_order, "takes I − A for the inverse of I + A.");
    if (chunk == 1) continue;  // That is the read before the decay.
    add_one(Prediction::carried_undecayed, "reads the carried state with no decay: W lacks it.");
  }
}

void Catalogue::add_betas() {
  const auto add_use = [&](BetaUse use, const char* text) { add("beta", text).beta = use; };
  add_use(BetaUse::ignored, "It ignores β, as if that were 1.");
  add_use(BetaUse::on_value, "It has β on v alone: it writes β·v − Sᵀk, and not β·(v − Sᵀk).");
  add_use(BetaUse::on_prediction, "It has no β on v: it writes v − β·Sᵀk, and not β·(v − Sᵀk).");
  add_use(BetaUse::squared, "It applies β twice, as when it writes with β·k.");
  add_use(BetaUse::sigmoid, "It puts β through a sigmoid once more.");
  add_use(BetaUse::doubled, "It doubles β, as for negative eigenvalues.");
  add_use(BetaUse::halved, "It halves β.");
  for (const Delay& delay : usual_delays()) {
    add("beta", "It applies each β a token ", delay.tokens > 0 ? "late." : "early.").beta_delay =
        delay;
    mistakes_.back().is_rare = true;
  }
}

void Catalogue::add_carries() {
  for (const Index chunk : chunks_) {
    const auto add_one = [&](const char* text) -> Variant& {
      return add_in_chunks(chunk, "decay_timing", "In chunks of ", chunk, ", ", text);
    };
    add_one("its state does not decay from one to the next.").fold_steps = 0;
    add_one("its queries read the carried state with no decay.").reads_carried_undecayed = true;
    add_one("its keys join the state with no decay to the chunk's end.").folds_keys_undecayed =
        true;
  }
}

void Catalogue::add_swap() {
  if (shape_.query_heads() != shape_.key_heads()) return;
  add("operands", "It has q and k swapped. In Mamba-2, q is C and k is B.").swaps_queries_and_keys =
      true;
  mistakes_.back().is_rare = true;
}

}  // namespace retain::detail
