// The equivalence checker, which links from retain::check. Each call makes its own contexts, and
// throws Error on inputs that cannot be checked.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "retain/attention.hpp"
#include "retain/model.hpp"
#include "retain/retention.hpp"

namespace retain {

enum class Verdict { pass, fail, skip };

struct Check {
  std::string name;     ///< As "chunkwise.output" or "softmax.scores".
  std::string against;  ///< What it was compared with, or why it was skipped.
  Verdict status = Verdict::skip;
  double error = 0;  ///< NaN if it was skipped, or if a difference was.
  double tolerance = 0;
};

/// A figure that is neither right nor wrong.
struct Measurement {
  std::string name;
  double value = 0;
  std::string meaning;
};

/// Counted from 0.
struct Place {
  Index stream = 0;
  Index head = 0;
  Index token = 0;

  bool operator==(const Place&) const = default;
};

/// One entry of a table that was fitted to somebody's numbers.
struct FittedValue {
  std::string name;  ///< As "gamma[2]", "theta[0]" or "scale".
  double stated = 0;
  double fitted = 0;
};

struct Diagnosis {
  /// The earliest token that is wrong, if the failure has a place.
  std::optional<Place> first = {};
  /// One short name, as "pair_layout", or "unknown" if no usual mistake reproduces the numbers.
  std::string cause = "unknown";
  std::string explanation = {};
  /// Every mistake that was needed to reproduce the numbers. `cause` is the first, if there is any.
  std::vector<std::string> causes = {};
  /// Empty unless a fit explains the numbers better than the usual mistakes do.
  std::vector<FittedValue> fitted = {};
};

/// How far one output is from the float64 reference along the stream.
struct ErrorProfile {
  std::string name;
  std::vector<Index> tokens = {};
  std::vector<double> errors = {};  ///< Relative, over the tokens from each of those to the next.
};

struct RETAIN_API Report {
  std::string subject = {};        ///< What was checked, and where it ran.
  Spec spec = {};                  ///< The operator's, or that of a model's first layer.
  std::vector<Check> checks = {};  ///< Those of the caller's own results come first.
  std::vector<Measurement> measurements = {};
  std::vector<ErrorProfile> profiles = {};
  std::vector<std::string> notes = {};  ///< What was sampled or left out.
  /// Unless it passed: what went wrong, or why the input cannot tell and what input would.
  std::optional<Diagnosis> diagnosis = {};

  /// Whether no check failed, on input that can tell right from wrong.
  bool passed() const;
  /// Whether a check failed. A report that has neither passed nor failed is inconclusive.
  bool failed() const;
  /// As "All 31 checks pass; 2 were skipped."
  std::string summary() const;
  /// What `retain check` prints.
  std::string text(bool in_colour = false) const;
  std::string json() const;
  /// One self-contained page.
  std::string html() const;
  /// The charts of errors.
  std::string svg() const;
};

struct CheckOptions {
  /// Runs every check there and nothing elsewhere. By default they run on the CPU, and CUDA, if it
  /// is present, is held to the reference too.
  std::optional<Backend> backend = {};
  std::optional<Form> form = {};   ///< All three by default.
  Index feed = 0;                  ///< Tokens in each call, or 0 for all at once.
  int threads = 0;                 ///< As in ContextOptions.
  std::optional<Index> keep = {};  ///< For a model, as in StreamOptions.
  /// Called on the caller's thread as a diagnosis goes on, with the share that is done, from 0
  /// to 1.
  std::function<void(double share)> on_diagnosis = {};
};

/// What is done to q and k before the operator.
enum class QkNorm {
  none,
  l2,  ///< Each row is divided by √(Σx² + 10⁻⁶).
};

/// One stream's inputs, as the operators take them, and perhaps somebody else's results to judge.
struct CheckInput {
  View q = {};
  View k = {};
  View v = {};
  std::uint64_t position = 0;
  std::span<const float> initial_state = {};   ///< [H, Dk, Dv], or empty. Retention only.
  std::optional<View> expected = {};           ///< [H, T, Dv]
  std::span<const float> expected_state = {};  ///< [H, Dk, Dv], or empty. Retention only.
  Gates gates = {};                            ///< Those that the spec asks for.
  QkNorm qk_norm = QkNorm::none;
};

/// Standard normal q, k and v, and the gates that the spec asks for. The delta rule gets q and k of
/// unit length.
struct RandomCheckInput {
  Index streams = 2;
  Index tokens = 500;
  DType dtype = DType::f32;
  std::uint64_t position = 0;
  std::uint64_t seed = 0;
};

RETAIN_API Report check(const Retention& op, const CheckInput& input,
                        const CheckOptions& options = {});
RETAIN_API Report check(const Attention& op, const CheckInput& input,
                        const CheckOptions& options = {});
RETAIN_API Report check(const Retention& op, const RandomCheckInput& input,
                        const CheckOptions& options = {});
RETAIN_API Report check(const Attention& op, const RandomCheckInput& input,
                        const CheckOptions& options = {});
/// A case file, in any format that `retain check` reads.
RETAIN_API Report check(const std::filesystem::path& case_file, const CheckOptions& options = {});

/// A model's check holds the activations and the logits of all its tokens at once.
constexpr Index kMostModelTokens = 4096;
/// Every layer, on the q, k and v that these tokens give it, and then the logits: on the backend of
/// the options, or else of the model. CUDA's are also held to the CPU's.
RETAIN_API Report check(const Model& model, std::span<const Token> tokens,
                        const CheckOptions& options = {});
/// The same for a model of frames, on [count, input_dim].
RETAIN_API Report check_frames(const Model& model, std::span<const float> frames,
                               const CheckOptions& options = {});

}  // namespace retain
