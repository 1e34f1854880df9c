#include "options.hpp"

#include <algorithm>

#include "base/names.hpp"
#include "base/strings/counts.hpp"
#include "bundled_model.hpp"

namespace retain::cli {
namespace {

namespace fs = std::filesystem;

std::string flag_for(std::string tensor) {
  std::ranges::replace(tensor, '_', '-');
  return "--" + tensor;
}

}  // namespace

void add_backend(CLI::App& command, std::optional<Backend>& backend) {
  add_choice<Backend>(command, "--backend", backend,
                      {{"cpu", Backend::cpu}, {"cuda", Backend::cuda}},
                      "Where it is computed (default: cpu)");
}

void add_cpu_backend(CLI::App& command, const std::string& why) {
  add_argument(command, "--backend", "cpu", "Only the CPU", [why](const std::string& given) {
    require(given == "cpu", "--backend must be cpu here, not '", given, "': ", why);
  });
}

void RunFlags::add_to(CLI::App& command) {
  add_choice<Form>(command, "--form", form, detail::kForms,
                   "How retention is computed (default: chunkwise; check tries all)");
  add_backend(command, backend);
  add_number(command, "--threads", threads, "Threads; 0 is one for each core", 0);
  add_number(command, "--feed", feed,
             concat("Tokens handed over in each call (default: all; of a text or frames, at most ",
                    Stream::kTokensPerPass, ")"),
             1);
}

void ModelFlag::add_to(CLI::App& command) {
  add_text(command, "--model", "PATH", given,
           "A checkpoint's directory or name, or a converted file (default: the bundled model)");
}

void ModelFlag::add_dtype_to(CLI::App& command) {
  add_choice<DType>(command, "--dtype", activations, {{"f32", DType::f32}},
                    "A model computes in float32, whatever its weights are");
}

void ModelFlag::add_mask_to(CLI::App& command) {
  add_choice<Mask>(command, "--mask", mask, detail::kMasks,
                   "The mask of a model's layers of softmax attention (default: its own)");
  add_number(command, "--block", block, "The size of the window or of a block", 1);
  add_number(command, "--keep", keep,
             "First tokens that stay in sight beside a window (default: what inspect shows, or "
             "in a conversation all before its first message)",
             0);
}

void ModelFlag::add_token_limit_to(CLI::App& command) {
  add_number(command, "--token-limit", token_limit,
             "Most tokens for causal attention to keep (default: what fits in 1 GiB, or in a "
             "quarter of memory)",
             1);
}

Model ModelFlag::load() const {
  Model model = Model::load(path());
  if (!mask && !block) return model;
  if (mask == Mask::causal) {
    require(!block, "--block does not go with --mask causal");
    return model.with_mask(Mask::causal);
  }
  // The flag that is left out is as in the first layer with a window or blocks.
  std::optional<AttentionOptions> own;
  for (Index layer = 0; layer < model.info().layers && (!own || own->block == 0); ++layer) {
    if (model.attention_options(layer)) own = model.attention_options(layer);
  }
  require(
      own.has_value(),
      "--mask and --block are for softmax attention, but this model's layers are all retention");
  require(mask || own->block > 0, "--block needs --mask blockwise or --mask window");
  require(block || own->block > 0, "--mask ", detail::name_of(mask.value_or(own->mask)),
          " needs --block N", mask == Mask::blockwise ? ", usually half the training length" : "");
  return model.with_mask(mask.value_or(own->mask), block.value_or(own->block));
}

fs::path ModelFlag::path() const {
  if (given) return *given;
  const std::optional<fs::path> bundled = find_bundled_model();
  require(bundled.has_value(),
          "the bundled model is not installed beside this program; name a model with --model");
  return *bundled;
}

void CaseFlags::add_score_flags(CLI::App& command, const std::string& default_scale) {
  add_number(command, "--scale-base", settings.scale_base, "xPos's scale base (default: 512)");
  add_choice<PairLayout>(command, "--layout", settings.layout, detail::kLayouts,
                         "Which channels make a pair (default: interleaved)");
  add_number(command, "--scale", settings.scale,
             concat("The factor on every score (default: ", default_scale, ")"));
  add_number(command, "--rotary-dim", settings.rotary_dim, "How many channels turn (default: all)",
             0);
  add_choice<Axes>(command, "--axes", settings.axes, detail::kAxes,
                   "Whether heads or tokens come first in q, k, v and outputs (default: bhtd)");
  add_tensor_flag(command, "theta", "Radians per token: a file, or one number");
  add_tensor_flag(command, "log_decay", "ln λ: a file, or one number");
}

void CaseFlags::add_operator_flags(CLI::App& command) {
  add_choice<Operator>(command, "--op", settings.op, detail::kOperators,
                       "The operator (default: retention)");
  add_choice<Preset>(
      command, "--preset", settings.preset, detail::kPresets,
      "Fills the tables (default: xpos-retention; for attention xpos; with gates none)");
  add_score_flags(command);
  add_choice<Mask>(command, "--mask", settings.mask, detail::kMasks,
                   "Attention's mask (default: causal)");
  add_number(command, "--block", settings.block, "The size of the window or of a block", 1);
  add_number(command, "--keep", settings.keep,
             "First tokens that stay in sight beside a window (default: 0, or the model's)", 0);
  add_tensor_flag(command, "alibi_slopes", "Attention's bias for each head: a file, or one number");
  add_tensor_flag(command, "g", "The gate, as a logarithm: a file, or one number");
  add_tensor_flag(command, "beta", "The delta rule's β: a file, or one number");
  add_choice<QkNorm>(command, "--qk-norm", settings.qk_norm, detail::kQkNorms,
                     "What is done to q and k first (default: none)");
  add_choice<DType>(command, "--dtype", settings.dtype,
                    {{"f32", DType::f32}, {"bf16", DType::bf16}, {"f16", DType::f16}},
                    "Rounds q, k and v to this type");
  add_number(command, "--position", settings.position,
             "The position of the first token (default: the initial state's, or 0)");
  add_tensor_flag(command, "initial_state", "A file with the state to start from");
}

void CaseFlags::add_tensor_flag(CLI::App& command, const std::string& tensor,
                                const std::string& help) {
  add_text(command, flag_for(tensor), "FILE", tensor_sources[tensor], help);
}

CaseOptions CaseFlags::options() const {
  CaseOptions all = settings;
  for (const auto& [name, source] : tensor_sources) {
    if (!source) continue;
    all.tensors[name] = *source;
    if (const auto number = parse_number<double>(*source)) all.tensors[name] = *number;
  }
  return all;
}

std::vector<std::optional<std::string>> CaseFlags::sources() const {
  std::vector<std::optional<std::string>> all;
  for (const auto& [name, source] : tensor_sources) all.push_back(source);
  return all;
}

bool CaseFlags::any() const {
  return settings.op || settings.preset || settings.scale_base || settings.layout ||
         settings.scale || settings.rotary_dim || settings.mask || settings.block ||
         settings.keep || settings.qk_norm || settings.axes == Axes::bthd ||
         settings.dtype.value_or(DType::f32) != DType::f32 || settings.position.value_or(0) != 0 ||
         std::ranges::any_of(sources(), [](const auto& source) { return source.has_value(); });
}

void RandomFlags::add_to(CLI::App& command, const RandomCase& defaults) {
  const auto add = [&](const char* name, std::optional<Index>& target, const char* help,
                       const auto& fallback) {
    add_number(command, name, target, concat(help, " (default: ", fallback, ")"), 1);
  };
  add("--streams", streams, "Streams of random input", defaults.streams);
  add("--heads", heads, "Heads", defaults.shape.heads);
  add("--kv-heads", kv_heads, "Key/value heads", "as many");
  add("--qk-heads", qk_heads, "Heads of q and k, where v has --heads", "as many");
  add_choice<Gate>(command, "--gate", gate, detail::kGates,
                   "Draws a gate for each head or channel (default: none)");
  command.add_flag("--delta-rule", delta_rule, "Draws β, and q and k of unit length");
  add("--tokens", tokens, "Tokens in each stream", defaults.tokens);
  add("--key-dim", key_dim, "Channels of q and k in each head", defaults.shape.key_dim);
  add("--value-dim", value_dim, "Channels of v in each head", defaults.shape.value_dim);
  add_number(command, "--seed", seed,
             concat("Seeds the random input (default: ", defaults.seed, ")"));
}

RandomCase RandomFlags::request(const RandomCase& defaults) const {
  return {.shape = {.heads = heads.value_or(defaults.shape.heads),
                    .key_dim = key_dim.value_or(defaults.shape.key_dim),
                    .value_dim = value_dim.value_or(defaults.shape.value_dim),
                    .kv_heads = kv_heads,
                    .qk_heads = qk_heads},
          .streams = streams.value_or(defaults.streams),
          .tokens = tokens.value_or(defaults.tokens),
          .seed = seed.value_or(defaults.seed),
          .gate = gate.value_or(Gate::none),
          .delta_rule = delta_rule};
}

std::string describe(const Context& context, const Model& model) {
  if (model.backend() == Backend::cuda) return "cuda, " + model.device_name();
  return concat(context.code_path(), ", ", detail::count_of(context.threads(), "thread"));
}

}  // namespace retain::cli
