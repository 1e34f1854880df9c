// The flags that several commands share.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "command.hpp"
#include "outputs.hpp"
#include "retain/case.hpp"
#include "retain/stream.hpp"

namespace retain::cli {

void add_backend(CLI::App& command, std::optional<Backend>& backend);
/// For a command that takes a model and has no use for a GPU. `why` ends the refusal of one.
void add_cpu_backend(CLI::App& command, const std::string& why);

/// --form, --backend, --threads and --feed
struct RunFlags {
  std::optional<Form> form;
  std::optional<Backend> backend;
  int threads = 0;
  std::optional<Index> feed;

  void add_to(CLI::App& command);
  Context make_context() const { return Context({.threads = threads}); }
  CheckOptions check_options(std::optional<Index> keep = {}) const {
    return {backend, form, feed.value_or(0), threads, keep};
  }
  Form chosen_form() const { return form.value_or(Form::chunkwise); }
};

/// --model, and the flags that say how it runs
struct ModelFlag {
  std::optional<std::string> given;
  DType activations = DType::f32;
  std::optional<Mask> mask;
  std::optional<Index> block;
  std::optional<Index> keep;
  std::optional<Index> token_limit;

  void add_to(CLI::App& command);
  void add_dtype_to(CLI::App& command);
  /// --mask, --block and --keep
  void add_mask_to(CLI::App& command);
  void add_token_limit_to(CLI::App& command);

  bool chooses_mask() const { return mask || block || keep; }
  /// The bundled model's, if none was given.
  std::filesystem::path path() const;
  /// With the mask that the flags choose.
  Model load() const;
  Model load(std::optional<Backend> backend) const {
    return load().with_backend(backend.value_or(Backend::cpu));
  }
  StreamOptions stream_options(const RunFlags& run) const {
    return {.form = run.chosen_form(), .token_limit = token_limit.value_or(0), .keep = keep};
  }
};

/// Those that override a case file.
struct CaseFlags {
  CaseOptions settings;
  std::map<std::string, std::optional<std::string>> tensor_sources;

  /// Those that define the scores.
  void add_score_flags(CLI::App& command, const std::string& default_scale = "1/√Dk");
  /// Those and the rest.
  void add_operator_flags(CLI::App& command);
  void add_tensor_flag(CLI::App& command, const std::string& tensor, const std::string& help);
  /// The settings, and the tensors that flags name.
  CaseOptions options() const;
  std::vector<std::optional<std::string>> sources() const;
  bool any() const;
};

/// Those that describe random tensors.
struct RandomFlags {
  std::optional<Index> streams, heads, kv_heads, qk_heads, tokens, key_dim, value_dim;
  std::optional<Gate> gate;
  bool delta_rule = false;
  std::optional<std::uint64_t> seed;

  void add_to(CLI::App& command, const RandomCase& defaults);
  bool gives_shape() const {
    return streams || heads || kv_heads || qk_heads || key_dim || value_dim || gate || delta_rule;
  }
  bool any() const { return gives_shape() || tokens || seed; }
  RandomCase request(const RandomCase& defaults) const;
};

/// Where the model runs, as "avx2, 2 threads" or "cuda, NVIDIA H100".
std::string describe(const Context& context, const Model& model);

}  // namespace retain::cli
