// The flags that several commands share.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "check/case.hpp"
#include "command.hpp"
#include "retain/retention.hpp"

namespace retain::cli {

/// --form, --backend, --threads and --feed
struct RunFlags {
  enum class Backend { cpu, cuda };

  std::optional<Form> form;
  Backend backend = Backend::cpu;
  int threads = 0;
  std::optional<Index> feed;

  void add_to(Command& command);
  Context make_context() const;
  Form chosen_form() const { return form.value_or(Form::chunkwise); }
};

/// --model, and --dtype for a model
struct ModelFlag {
  std::optional<std::string> given;
  DType activations = DType::f32;

  void add_to(Command& command);
  void add_dtype_to(Command& command);
  /// The bundled model's, if none was given.
  std::filesystem::path path() const;
};

/// Those that override a case file.
struct CaseFlags {
  detail::CaseOptions options;
  std::map<std::string, std::optional<std::string>> tensor_sources;

  void add_operator_flags(Command& command);
  void add_tensor_flag(Command& command, const std::string& tensor, const std::string& help);
  /// The options, with the tensors that flags name read in.
  detail::CaseOptions load() const;
};

/// Those that describe random tensors.
struct RandomFlags {
  std::optional<Index> streams, heads, kv_heads, tokens, key_dim, value_dim;
  std::optional<std::uint64_t> seed;

  void add_to(Command& command, const detail::RandomCase& defaults);
  bool any() const {
    return streams || heads || kv_heads || tokens || key_dim || value_dim || seed;
  }
  detail::RandomCase request(const detail::RandomCase& defaults) const;
};

/// Where the bundled model is, if it can be found.
std::optional<std::filesystem::path> find_bundled_model();

/// As "2 streams × 4 heads of 64×64 × 512 tokens".
std::string describe(const detail::Case& inputs);
/// As "avx2, 2 threads".
std::string describe(const Context& context);

/// Throws Error if writing `output` would replace `input`.
void require_distinct_files(const std::filesystem::path& input,
                            const std::filesystem::path& output);

}  // namespace retain::cli
