// The operators as people get them wrong.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "check/case.hpp"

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
};

/// An operator that may break any rule. Its ln λ may even be positive.
struct Variant {
  Spec spec;
  std::optional<AttentionOptions> attention;

  Lag lag = {};
  Index chunk = 0;  ///< 0 for one chunk of all the tokens.
  /// A query sees no token before this many chunks before its own.
  std::optional<Index> chunks_kept = {};
  /// Queries from this token on see none before it.
  std::optional<Index> forgets_at = {};
  bool hides_own_token = false;
  bool ignores_initial_state = false;

  bool turns_queries = true;
  bool turns_keys = true;
  bool restarts_positions = false;  ///< In each chunk.
  bool ignores_start_position = false;
  bool deals_heads_in_turn = false;  ///< Head h reads key/value head h mod kv_heads.

  Normaliser normaliser = Normaliser::none;
  double norm_epsilon = 0;

  // What is rounded, and to which type.
  std::optional<DType> angles = {};
  std::optional<DType> inputs = {};
  std::optional<DType> rotated = {};
  std::optional<DType> state = {};
};

struct Mistake {
  std::string cause;
  std::string description;  ///< A sentence about "it", their implementation.
  Variant variant;

  /// Rounding noise cannot be repeated to the last bit, so it is matched by its pattern.
  bool is_noise() const {
    return variant.inputs || variant.rotated || variant.state || variant.angles;
  }
};

/// The usual mistakes, the simplest first. `first_wrong_token` suggests sizes of chunks, and
/// `factor` is the one that best fits ours to theirs.
std::vector<Mistake> usual_mistakes(const Case& inputs, Index first_wrong_token, double factor);

double round_to(std::optional<DType> type, double value);
const char* name_of(DType type);

}  // namespace retain::detail
