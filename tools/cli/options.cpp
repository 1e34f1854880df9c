#include "options.hpp"

#include <algorithm>
#include <system_error>

#include "check/check.hpp"
#include "io/safetensors.hpp"
#include "terminal.hpp"

namespace retain::cli {
namespace {

namespace fs = std::filesystem;
using detail::Preset;
using detail::Tensor;

std::string flag_for(std::string tensor) {
  std::ranges::replace(tensor, '_', '-');
  return "--" + tensor;
}

/// A number, or a file's tensor of that name, or else the one that `retain apply` writes for it.
Tensor read_tensor_flag(const std::string& name, const std::string& source) {
  if (const std::optional<double> number = parse_number<double>(source)) {
    const auto owner = std::make_shared<const double>(*number);
    return {flag_for(name),
            "F64",
            {},
            {reinterpret_cast<const char*>(owner.get()), sizeof(double)},
            owner};
  }
  const auto file = detail::TensorFile::load(source);
  const std::string role = name == "expected"         ? "output"
                           : name.ends_with("_state") ? "final_state"
                                                      : name;
  return file.at(file.find(name) == nullptr && file.find(role) != nullptr ? role : name);
}

std::string count_of(Index count, const char* noun) {
  return concat(format_count(static_cast<double>(count)), " ", noun, count == 1 ? "" : "s");
}

}  // namespace

void RunFlags::add_to(Command& command) {
  command.choice<Form>("--form", form, {detail::kForms.begin(), detail::kForms.end()},
                       "How retention is computed");
  command.choice<Backend>("--backend", backend, {{"cpu", Backend::cpu}, {"cuda", Backend::cuda}},
                          "Where it is computed (default: cpu)");
  command.number("--threads", threads, "Threads; 0 is one for each core", 0);
  command.number("--feed", feed, "Tokens handed over in each call", 1);
}

Context RunFlags::make_context() const {
  require(backend == Backend::cpu, "--backend cuda: this build has no CUDA backend");
  return Context({.threads = threads});
}

void ModelFlag::add_to(Command& command) {
  command.text("--model", "DIR", given, "A model's directory (default: the bundled model)");
}

void ModelFlag::add_dtype_to(Command& command) {
  command.choice<DType>("--dtype", activations, {{"f32", DType::f32}},
                        "A model computes in float32, whatever its weights are");
}

fs::path ModelFlag::path() const {
  if (given) return *given;
  const std::optional<fs::path> bundled = find_bundled_model();
  require(bundled.has_value(),
          "the bundled model is not installed beside this program; name a model with --model");
  return *bundled;
}

void CaseFlags::add_operator_flags(Command& command) {
  command.choice<Preset>("--preset", options.preset,
                         {{"xpos-retention", Preset::xpos_retention},
                          {"retnet", Preset::retnet},
                          {"xpos", Preset::xpos},
                          {"rope", Preset::rope}},
                         "Fills the tables of θ and ln λ (default: xpos-retention)");
  command.number("--scale-base", options.scale_base, "xPos's scale base (default: 512)");
  command.choice<PairLayout>("--layout", options.layout,
                             {{"interleaved", PairLayout::interleaved}, {"half", PairLayout::half}},
                             "Which channels make a pair (default: interleaved)");
  command.number("--scale", options.scale, "The factor on every score (default: 1/√Dk)");
  command.number("--rotary-dim", options.rotary_dim, "How many channels turn (default: all)", 0);
  command.choice<DType>("--dtype", options.dtype,
                        {{"f32", DType::f32}, {"bf16", DType::bf16}, {"f16", DType::f16}},
                        "Rounds q, k and v to this type");
  command.number("--position", options.position, "The position of the first token");
  command.text("--op", "retention", options.op, "The operator");
  add_tensor_flag(command, "theta", "Radians per token: a safetensors file, or one number");
  add_tensor_flag(command, "log_decay", "ln λ: a safetensors file, or one number");
  add_tensor_flag(command, "initial_state", "A safetensors file with the state to start from");
}

void CaseFlags::add_tensor_flag(Command& command, const std::string& tensor,
                                const std::string& help) {
  command.text(flag_for(tensor), "FILE", tensor_sources[tensor], help);
}

detail::CaseOptions CaseFlags::load() const {
  detail::CaseOptions loaded = options;
  for (const auto& [name, source] : tensor_sources) {
    if (source) loaded.tensors[name] = read_tensor_flag(name, *source);
  }
  return loaded;
}

void RandomFlags::add_to(Command& command, const detail::RandomCase& defaults) {
  const auto add = [&](const char* name, std::optional<Index>& target, const char* help,
                       const auto& fallback) {
    command.number(name, target, concat(help, " (default: ", fallback, ")"), 1);
  };
  add("--streams", streams, "Streams of random input", defaults.streams);
  add("--heads", heads, "Heads", defaults.shape.heads);
  add("--kv-heads", kv_heads, "Key/value heads", "as many");
  add("--tokens", tokens, "Tokens in each stream", defaults.tokens);
  add("--key-dim", key_dim, "Channels of q and k in each head", defaults.shape.key_dim);
  add("--value-dim", value_dim, "Channels of v in each head", defaults.shape.value_dim);
  command.number("--seed", seed, concat("Seeds the random input (default: ", defaults.seed, ")"));
}

detail::RandomCase RandomFlags::request(const detail::RandomCase& defaults) const {
  return {.shape = {.heads = heads.value_or(defaults.shape.heads),
                    .key_dim = key_dim.value_or(defaults.shape.key_dim),
                    .value_dim = value_dim.value_or(defaults.shape.value_dim),
                    .kv_heads = kv_heads},
          .streams = streams.value_or(defaults.streams),
          .tokens = tokens.value_or(defaults.tokens),
          .seed = seed.value_or(defaults.seed)};
}

std::optional<fs::path> find_bundled_model() {
  std::error_code ignored;
  const fs::path folder = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  // Installed, under any prefix; in a checkout, wherever it has moved; and copied out of one.
  for (const fs::path& models :
       {folder / RETAIN_INSTALLED_MODELS, folder / "../models", fs::path(RETAIN_SOURCE_MODELS)}) {
    if (fs::exists(models / "austen/config.json", ignored)) {
      return (models / "austen").lexically_normal();
    }
  }
  return std::nullopt;
}

std::string describe(const detail::Case& inputs) {
  const Shape& shape = inputs.op.spec().shape;
  return concat(count_of(inputs.streams(), "stream"), " × ", count_of(shape.heads, "head"), " of ",
                shape.key_dim, "×", shape.value_dim, " × ", count_of(inputs.tokens(), "token"),
                ", ", inputs.q.type);
}

std::string describe(const Context& context) {
  return concat(context.code_path(), ", ", count_of(context.threads(), "thread"));
}

void require_distinct_files(const fs::path& input, const fs::path& output) {
  std::error_code ignored;
  require(!fs::equivalent(input, output, ignored), output.native(),
          " is the input, and writing it would lose that");
}

}  // namespace retain::cli
