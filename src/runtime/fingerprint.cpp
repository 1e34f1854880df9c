// A fingerprint is the 64-bit XXH3, in lower-case hexadecimal, of the little-endian bytes below.
// Text ends with a zero byte. Real numbers are rounded to float32, with −0 as 0.
//
// An operator: H, Dk, Dv, the key/value heads, the rotary width, and 0 for interleaved pairs or 1
// for half, each as I64; the scale; θ in radians from −π; and ln λ. With a gate, the delta rule or
// qk_heads, three I64 follow: the heads of q, the channels of g, and 1 for the delta rule or else
// 0. Attention hashes that fingerprint as U64, and then any slopes.
//
// A model: each key of our dialect that is not at its default, sorted, with its value as a real
// number or else as JSON; each mixer's operator fingerprint; and each weight's name and bytes,
// sorted, with all but matrices as F32. The mask, block and keep are left out. Layers of one kind
// share a group, which has all five sizes of its heads, and groups go by their first layers.
#include "runtime/fingerprint.hpp"

#include <cinttypes>
#include <cstdio>
#include <map>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "base/files/hash.hpp"
#include "import/dialects/own.hpp"

namespace retain::detail {
namespace {

template <class Plain>
void add_plain(Hash& hash, Plain value) {
  hash.add({reinterpret_cast<const char*>(&value), sizeof value});
}

void add_text(Hash& hash, const std::string& text) { hash.add({text.c_str(), text.size() + 1}); }

/// Tables and scales often come from pow and log, whose last bits differ between machines.
void add_rounded(Hash& hash, double value) { add_plain(hash, static_cast<float>(value) + 0.0F); }

std::uint64_t hash_of(const Spec& spec) {
  const Shape& shape = spec.shape;
  const Index layout = spec.layout == PairLayout::half ? 1 : 0;
  Hash hash;
  for (const Index number :
       {shape.heads, shape.key_dim, shape.value_dim, *shape.kv_heads, *shape.rotary_dim, layout}) {
    add_plain(hash, number);
  }
  add_rounded(hash, *spec.scale);
  for (const Angle theta : spec.theta) add_rounded(hash, theta.radians());
  for (const double log_decay : spec.log_decay) add_rounded(hash, log_decay);
  if (spec.gate_dim() > 0 || spec.delta_rule || shape.qk_heads) {
    for (const Index number : {shape.query_heads(), spec.gate_dim(), Index{spec.delta_rule}}) {
      add_plain(hash, number);
    }
  }
  return hash.value();
}

std::uint64_t hash_of(const Spec& spec, const AttentionOptions& options) {
  Hash hash;
  add_plain(hash, hash_of(spec));
  for (const double slope : options.alibi_slopes) add_rounded(hash, slope);
  return hash.value();
}

void add_config(Hash& hash, const ModelData& model) {
  // A mask can be chosen at inference, so a state file names its own.
  Architecture unmasked = model.architecture;
  unmasked.set_mask(Mask::causal, 0);
  JsonMembers config = own_keys(unmasked);
  for (const char* no_part_of_arithmetic :
       {"format_version", "bos_token_id", "eos_token_id", "trained_length", "sampling"}) {
    config.erase(no_part_of_arithmetic);
  }
  for (const auto& [key, value] : config) {
    add_text(hash, key);
    const bool is_number = value.find_first_of("-0123456789") == 0;
    is_number ? add_rounded(hash, nlohmann::json::parse(value).get<double>())
              : add_text(hash, value);
  }
}

std::uint64_t hash_of(const ModelData& model) {
  Hash hash;
  add_config(hash, model);
  model.for_each_mixer([&](const Mixer& mixer) {
    const Spec& spec = mixer.op->spec();
    const AttentionOptions* options = mixer.op->attention_options();
    add_plain(hash, options != nullptr ? hash_of(spec, *options) : hash_of(spec));
  });
  std::map<std::string, const Tensor*> weights;
  for (const NamedMatrix& matrix : model.matrices) weights[matrix.name] = &matrix.tensor;
  for (const auto& [name, tensor] : model.tensors) {
    if (tensor.type == "F32") weights[name] = &tensor;  // The rest are tables.
  }
  for (const auto& [name, tensor] : weights) {
    add_text(hash, name);
    hash.add(tensor->bytes);
    tensor->release_pages();  // A stream reads only a few rows of the embedding.
  }
  return hash.value();
}

}  // namespace

std::string hexadecimal(std::uint64_t value) {
  std::string digits(16, '0');
  std::snprintf(digits.data(), digits.size() + 1, "%016" PRIx64, value);
  return digits;
}

std::string fingerprint_of(const Spec& spec) { return hexadecimal(hash_of(spec)); }

std::string fingerprint_of(const Spec& spec, const AttentionOptions& options) {
  return hexadecimal(hash_of(spec, options));
}

void forget_fingerprint(const Model& model) {
  Fingerprint& fingerprint = *data_of(model).fingerprint;
  const std::scoped_lock lock(fingerprint.mutex);
  fingerprint.value.reset();
}

}  // namespace retain::detail

std::string retain::Model::fingerprint() const {
  const detail::ModelData& model = detail::data_of(*this);
  detail::Fingerprint& fingerprint = *model.fingerprint;
  const std::scoped_lock lock(fingerprint.mutex);
  if (!fingerprint.value) {
    const std::uint64_t value = detail::hash_of(model);
    model.files.require_unchanged();
    fingerprint.value = value;
  }
  return detail::hexadecimal(*fingerprint.value);
}
