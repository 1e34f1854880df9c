// A case is an operator with its inputs, from a file or at random: docs/formats/tensors.md. All of
// this links from retain::check, and throws Error on what does not fit together.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>

#include "retain/check.hpp"
#include "retain/stream.hpp"

namespace retain {

enum class Operator { retention, attention };
enum class Preset { xpos_retention, retnet, xpos, rope, alibi };
/// The order in which q, k, v, gates and outputs are stored.
enum class Axes { bhtd, bthd };

/// Whatever is set here overrides the file.
struct CaseOptions {
  std::optional<Operator> op = {};
  std::optional<Preset> preset = {};
  std::optional<double> scale_base = {};
  std::optional<PairLayout> layout = {};
  std::optional<double> scale = {};
  std::optional<Index> rotary_dim = {};
  std::optional<Mask> mask = {};
  std::optional<Index> block = {};
  std::optional<Index> keep = {};
  std::optional<DType> dtype = {};  ///< q, k and v are rounded to it.
  std::optional<Axes> axes = {};
  std::optional<std::uint64_t> position = {};
  std::optional<QkNorm> qk_norm = {};
  /// By their names in a case, as "log_decay" or "expected". Each is one number, or a file's tensor
  /// of that name, or its only one, or the one that `apply_case` writes.
  std::map<std::string, std::variant<double, std::filesystem::path>> tensors = {};
};

/// Inputs as in RandomCheckInput.
struct RandomCase {
  Shape shape;
  Index streams = 1;
  Index tokens = 0;
  std::uint64_t seed = 0;
  Gate gate = Gate::none;
  bool delta_rule = false;
};

RETAIN_API Report check(const std::filesystem::path& case_file, const CaseOptions& overrides,
                        const CheckOptions& options);
RETAIN_API Report check(const RandomCase& request, const CaseOptions& settings,
                        const CheckOptions& options);

// These two run on the CPU and in the chunkwise form, unless `options` names another.

/// Writes `output`, and for retention `final_state`, as safetensors.
RETAIN_API void apply_case(const std::filesystem::path& case_file, const CaseOptions& overrides,
                           const std::filesystem::path& results, const CheckOptions& options = {});

struct Speed {
  double tokens_per_second = 0;
  std::string subject;    ///< What ran.
  std::string code_path;  ///< Or "cuda".
  std::string place;      ///< As "avx2, 2 threads".
};

/// The best of several repetitions, after a warm-up. It takes two seconds or more.
RETAIN_API Speed measure_speed(const RandomCase& request, const CaseOptions& settings,
                               const CheckOptions& options = {});

// These two are for timing a model on a GPU.

/// The bytes that a large copy on the current GPU reads and writes in a second. NaN if emulated.
RETAIN_API double measure_copy_bandwidth();
/// A step as Session takes it: it feeds the batch, and draws a next token for each stream.
RETAIN_API void feed_and_draw(Context& context, std::span<const StreamItem> batch);

}  // namespace retain
