// The operators as people get them wrong.
#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "check/case.hpp"
#include "check/gated_case.hpp"
#include "check/rounding.hpp"

namespace retain::detail {

/// What retention's output at token t is divided by, with S_t = 1 + γ + … + γ^t.
enum class Normaliser {
  none,
  root_sum,         ///< √S_t
  sum,              ///< S_t
  absolute_scores,  ///< √S_t · clamp(Σ|score| / √S_t, 1, 5e4)
  signed_scores,    ///< √S_t · max(|Σ score| / √S_t, 1)
  chunkwise,  ///< √S_j · max(1, Σ|score| / √S_j in the chunk, a norm of the carried state)
  root_mean_square,  ///< Over the head's channels.
  layer_norm,
};

/// Extra steps of decay, on some of a query's terms.
struct Lag {
  int steps = 0;
  bool on_own_token = false;
  bool on_own_chunk = false;  ///< The other tokens of it.
  bool on_earlier_chunks = false;
  bool on_initial_state = false;
  bool is_gamma_alone = false;

  bool operator==(const Lag&) const = default;
};

/// What is done to rows of q and k, in place of what the case says.
struct RowNorm {
  bool on_queries = true;
  bool on_keys = true;
  double epsilon = kQkNormEpsilon;
  bool takes_mean = false;          ///< Of the squares, and not their sum.
  std::optional<DType> steps = {};  ///< Each of them is rounded to this type.

  bool operator==(const RowNorm&) const = default;
};

/// Token t gets the g or the β of t − `tokens`.
struct Delay {
  /// What stands in for one from beyond either end of the stream.
  enum class Edge { zero, other_end, nearest };

  Index tokens = 0;
  Edge edge = Edge::zero;

  bool operator==(const Delay&) const = default;
};

/// How the case's g becomes a decay.
struct GateRule {
  enum class Use {
    logarithm,
    factor,
    exponential_twice,
    first_head,
    first_channel,
    mean,
    on_values
  };
  /// What is taken for the running sum of the gates in a chunk.
  enum class Sum { right, exclusive, twice, missing, never_reset };

  Use use = Use::logarithm;
  std::vector<double> factors = {};  ///< [H], or empty: g is multiplied by them.
  double least = -std::numeric_limits<double>::infinity();
  Delay delay = {};
  bool follows_write = false;  ///< The state decays after the token is added.
  Sum sum = Sum::right;
  // What is rounded, and to which type.
  std::optional<DType> sums = {};
  bool rounds_each_addition = false;
  std::optional<DType> logarithms = {};
  std::optional<DType> decays = {};

  bool operator==(const GateRule&) const = default;
};

/// What the delta rule subtracts from v.
enum class Prediction {
  right,
  missing,
  before_decay,
  negated,
  carried_undecayed,  ///< The state at the start of the token's chunk.
  // These four are about the terms of the token's own chunk.
  chunk_missing,
  chunk_negated,
  chunk_undecayed,
  chunk_first_order,  ///< They have not been corrected by one another.
};

/// Another use of v. Mamba-2's v is Δ·x and its g is Δ·A, so its x is −v/g times a head's factor.
struct ValueRule {
  enum class Use { right, adds_v, adds_x, writes_x };

  Use use = Use::right;
  std::vector<double> factors = {};  ///< [H]

  bool operator==(const ValueRule&) const = default;
};

enum class BetaUse { right, ignored, on_value, on_prediction, squared, sigmoid, doubled, halved };

/// An operator that may break any rule. Its ln λ may even be positive.
struct Variant {
  Spec spec;
  std::optional<AttentionOptions> attention;

  static Variant right(const Case& inputs) { return {inputs.spec, inputs.attention}; }

  Lag lag = {};
  Index chunk = 0;         ///< 0 for one chunk of all the tokens.
  Index chunk_offset = 0;  ///< Where token 0 lies in its chunk.
  /// The state decays by this many steps at a fold, and not by the chunk's length.
  std::optional<Index> fold_steps = {};
  /// A query sees no token before this many chunks before its own.
  std::optional<Index> chunks_kept = {};
  /// Queries from this token on see none before it.
  std::optional<Index> forgets_at = {};
  /// Added to the furthest place from which a query sees kept tokens. Nothing if there is none.
  std::optional<Index> kept_shift = 0;
  bool hides_own_token = false;
  Index later_keys = 0;         ///< How many a query sees after its own.
  bool sees_own_chunk = false;  ///< All of it.
  bool ignores_initial_state = false;
  bool transposes_initial_state = false;

  bool turns_queries = true;
  bool turns_keys = true;
  Index query_shift = 0;            ///< Added to the position by which q is rotated.
  bool restarts_positions = false;  ///< In each chunk.
  bool ignores_start_position = false;
  bool deals_heads_in_turn = false;  ///< Head h reads group h mod G.
  std::optional<RowNorm> row_norm = {};

  // Only for a spec with gates.
  GateRule gate = {};
  Prediction prediction = Prediction::right;
  BetaUse beta = BetaUse::right;
  Delay beta_delay = {};
  ValueRule values = {};
  bool swaps_queries_and_keys = false;
  bool reads_carried_undecayed = false;  ///< The state at the start of the query's chunk.
  bool folds_keys_undecayed = false;

  /// [H, Dk], or empty: ln ζ of each channel, as the textbook applies it after the rotation. q is
  /// multiplied by ζ^m, and k by ζ^(key_power·n).
  std::vector<double> channel_log_zeta = {};
  int key_power = -1;

  Normaliser normaliser = Normaliser::none;
  double norm_epsilon = 0;

  // What is rounded, and to which type.
  std::optional<DType> angles = {};
  std::optional<DType> inputs = {};
  std::optional<DType> rotated = {};
  std::optional<DType> state = {};
  std::optional<DType> products = {};  ///< The two terms of a state's update.

  bool operator==(const Variant&) const = default;
};

struct Mistake {
  std::string cause;
  std::string description;  ///< A sentence about "it", their implementation.
  Variant variant;
  std::vector<FittedValue> fitted = {};
  std::string advice = {};  ///< How a case says that this is meant.
  bool is_rare = false;     ///< Input that hides it still counts as telling right from wrong.

  /// Rounding noise cannot be repeated to the last bit, so it is matched by its pattern.
  bool is_noise() const {
    return variant.inputs || variant.rotated || variant.state || variant.angles == DType::f32;
  }
};

}  // namespace retain::detail
