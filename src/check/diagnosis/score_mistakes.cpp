// Mistakes in what a score is: pairs, tables, scale and precision.
#include "check/diagnosis/catalogue.hpp"

namespace retain::detail {

void Catalogue::add_pairings() {
  const bool is_half = base_.spec.layout == PairLayout::half;
  add("pair_layout", "It pairs channels ",
      is_half ? "(2i, 2i + 1), where the case has (i, i + Dk/2)."
              : "(i, i + Dk/2), where the case has (2i, 2i + 1).")
      .spec.layout = is_half ? PairLayout::interleaved : PairLayout::half;
}

void Catalogue::add_groupings() {
  const Index groups = shape_.key_heads();
  if (groups == shape_.heads || groups == 1) return;
  add("head_grouping", "Its head h reads ", shape_.qk_heads ? "query/key" : "key/value",
      " head h mod ", groups, ", where neighbouring heads should share one.")
      .deals_heads_in_turn = true;
}

void Catalogue::add_row_norms() {
  const auto add_norm = [&](const RowNorm& norm, const auto&... text) {
    add("qk_norm", text...).row_norm = norm;
  };
  if (!case_.raw_q) {
    add_norm({},
             "It puts q and k through an L2 norm, which the case does not have. If that is "
             "meant, set qk_norm to l2.");
    add_norm({.on_queries = false}, "It puts k through an L2 norm, which the case does not have.");
    return;
  }
  add_norm({.on_queries = false, .on_keys = false}, "It has no L2 norm on q and k.");
  add_norm({.on_queries = false}, "It has the L2 norm on k, but not on q.");
  add_norm({.on_keys = false}, "It has the L2 norm on q, but not on k.");
  add_norm({.takes_mean = true}, "Its norm on q and k takes the mean of the squares, not the sum.");
  add_norm({.epsilon = 0},
           "Its L2 norm adds no 1e-6 under the root, as torch's normalize does not.");
  add_norm({.epsilon = 1e-5}, "Its L2 norm adds 1e-5 under the root, and not 1e-6.");
}

void Catalogue::add_rotations() {
  const char* unturned = " If no rotation is meant, give --rotary-dim 0.";
  add("rotation", "It does not rotate q and k.").spec.theta.assign(shape_.heads * pairs_, {});
  // Channels that do not turn have no ζ.
  if (!decay_.has_zeta()) mistakes_.back().advice = unturned;
  for (Angle& theta : add("rotation", "It rotates the opposite way.").spec.theta) {
    theta.units = 0 - theta.units;
  }
  Spec& bare = add("rotation", "It has no position encoding: no rotation, and no ζ.").spec;
  bare.theta.assign(shape_.heads * pairs_, {});
  bare.log_decay = without_zeta();
  mistakes_.back().advice = unturned;
  for (const Index channels : {shape_.key_dim, pairs_ / 2 * 2, pairs_ / 4 * 2}) {
    Spec& spec = add("rotation", "It rotates ", channels, " channels with the usual θ.").spec;
    spec.shape.rotary_dim = channels;
    spec.theta = Spec::rope(spec.shape).theta;
  }
  if (!case_.turns()) return;
  add("rotation", "It rotates k, but not q.").turns_queries = false;
  add("rotation", "It rotates q, but not k.").turns_keys = false;
  for (const Index chunk : chunks_) {
    Variant& variant = add("position", "Its positions start again every ", chunk, " tokens.");
    variant.chunk = chunk;
    variant.restarts_positions = true;
  }
  for (const Index shift : {1, -1}) {
    add("position", "It rotates q as if it stood one token ", shift > 0 ? "later" : "earlier",
        " than k does.")
        .query_shift = shift;
  }
  if (case_.position == 0 || case_.initial_state.empty()) return;
  add("position", "It counts positions from 0, but the initial state goes on from ", case_.position,
      ".")
      .ignores_start_position = true;
}

void Catalogue::add_thetas() {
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
  add("theta", "Its θ runs across all heads together, so that each head has its own.").spec.theta =
      thetas(10000, [&](Index head, Index pair) { return across_heads(head, pair); });
}

void Catalogue::add_scales() {
  const double own = *base_.spec.scale;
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
}

void Catalogue::add_zetas() {
  const auto add_zeta = [&](const char* cause, std::vector<double> log_zeta, const auto&... text) {
    add(cause, text...).spec.log_decay = decay(decay_.log_gamma, std::move(log_zeta));
  };
  if (decay_.has_zeta()) {
    add_zeta("zeta", times(decay_.log_zeta, 0), "It has no ζ: all pairs of a head decay alike.");
    // Unlike a preset, this leaves the case its own θ and γ.
    mistakes_.back().advice = " If no ζ is meant, give --scale-base inf.";
    add_zeta("zeta", times(decay_.log_zeta, -1),
             "Its ζ is inverted: q is divided by it and k multiplied, so distant keys grow.");
    std::vector<double> reversed = decay_.log_zeta;
    for (auto head = reversed.begin(); head != reversed.end(); head += pairs_) {
      std::reverse(head, head + turning_);
    }
    add_zeta("zeta", reversed, "Its ζ runs backwards: the slowest pair decays fastest.");
    add_misplaced_zetas();
  }
  std::set<double> bases = {10, 100, 500, 1000, 10000, real(case_.tokens())};
  for (Index base = 1; base <= 65536; base *= 2) bases.insert(real(base));
  if (std::isfinite(decay_.scale_base))
    bases.insert({decay_.scale_base / 2, decay_.scale_base * 2});
  for (const double base : bases) {
    if (std::isfinite(decay_.scale_base)) {
      add_zeta("scale_base", times(decay_.log_zeta, decay_.scale_base / base), "Its scale base is ",
               base, ", where the case has ", decay_.scale_base, ".");
    } else {
      add_zeta("zeta", usual_zeta(base), "It applies xPos's ζ with a scale base of ", base,
               ", which the case does not have.");
    }
  }
}

void Catalogue::add_misplaced_zetas() {
  const auto add_one = [&](bool is_half, int key_power, const char* text) {
    Variant& variant = add("zeta", text);
    variant.spec.log_decay = without_zeta();
    variant.key_power = key_power;
    for (Index i = 0; i < shape_.heads * shape_.key_dim; ++i) {
      const Index channel = i % shape_.key_dim;
      const Index pair = is_half && channel < 2 * turning_ ? channel % turning_ : channel / 2;
      variant.channel_log_zeta.push_back(decay_.log_zeta[i / shape_.key_dim * pairs_ + pair]);
    }
  };
  const bool is_half = base_.spec.layout == PairLayout::half;
  add_one(is_half, 1, "It multiplies both q and k by ζ^n, where k should be divided.");
  add_one(is_half, 0, "It multiplies q by ζ^n, but does not divide k by it.");
  add_one(!is_half, -1, "It spreads ζ over the channels in the other pair layout than θ.");
}

void Catalogue::add_gammas() {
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
}

void Catalogue::add_rounded_tables() {
  for (const DType type : {DType::bf16, DType::f16}) {
    std::vector<Angle> theta = base_.spec.theta;
    for (Angle& angle : theta) angle = Angle::from_radians(round_to(type, angle.radians()));
    std::vector<double> logarithms = base_.spec.log_decay;
    for (double& value : logarithms) value = round_to(type, value);
    add("rounding", "It rounds θ to ", name_of(type), ".").spec.theta = theta;
    for (const std::vector<double>& log_decay :
         {rounded_decay(type, base_.spec.log_decay),
          decay(rounded_decay(type, decay_.log_gamma), decay_.log_zeta), logarithms}) {
      add("rounding", "It rounds the decay to ", name_of(type), ".").spec.log_decay = log_decay;
      Spec& both = add("rounding", "It rounds θ and the decay to ", name_of(type), ".").spec;
      both.theta = theta;
      both.log_decay = log_decay;
    }
  }
}

void Catalogue::add_roundings() {
  for (const DType type : {DType::bf16, DType::f16}) {
    add("rounding", "It rounds q, k and v to ", name_of(type), ".").inputs = type;
    Variant& operands =
        add("rounding", "It rounds q, k and v to ", name_of(type), ", before and after rotation.");
    operands.inputs = operands.rotated = type;
    if (case_.attention) continue;
    add("rounding", "It keeps the state in ", name_of(type), ".").state = type;
    if (case_.raw_q && !base_.rotated) {
      Variant& both = add("rounding", "It keeps the state in ", name_of(type), ".");
      both.state = both.rotated = type;
    }
    if (has_gates(case_.spec)) continue;
    Variant& all = add("rounding", "It runs the recurrence in ", name_of(type),
                       ": the decay, the state and the operands.");
    all.spec.log_decay = rounded_decay(type, base_.spec.log_decay);
    all.inputs = all.rotated = all.products = all.state = type;
  }
  if (!case_.turns()) return;
  for (const DType type : {DType::f32, DType::bf16, DType::f16}) {
    add("rounding", "It computes position × θ in ", name_of(type), ", so its phases drift.")
        .angles = type;
  }
}

}  // namespace retain::detail
