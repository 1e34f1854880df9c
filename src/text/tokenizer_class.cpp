// The classes with steps of their own are Llama, GPT2, Roberta, GPTNeoX, Qwen2 and Qwen3_5, which
// follow `legacy` and `add_prefix_space`. Any other keeps the file's steps. GPTNeoX adds no begin
// token, and Roberta adds its `cls_token`.
#include "text/tokenizer_class.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/fail.hpp"

namespace retain::detail {
namespace {

/// A model_type for which transformers has a class in mind.
struct RegisteredClass {
  std::string_view model_type;
  std::string_view name;
  bool overrules_files;
};

constexpr std::array<RegisteredClass, 13> kRegisteredClasses = {{
    {"gpt2", "GPT2", false},
    {"gpt_neox", "GPTNeoX", false},
    {"granite", "", true},
    {"granitemoehybrid", "", true},
    {"mamba", "GPTNeoX", false},
    {"mamba2", "GPTNeoX", false},
    {"mistral", "", true},
    {"mixtral", "", true},
    {"qwen2", "Qwen2", true},
    {"qwen3", "Qwen2", false},
    {"qwen3_5", "Qwen3_5", true},
    {"qwen3_5_text", "Qwen3_5", false},
    {"roberta", "Roberta", false},
}};

std::string class_name_for(const Json& model, const Json& config, bool mentions_byte_level) {
  std::string declared = config["tokenizer_class"].string("");
  if (declared.empty()) declared = model["tokenizer_class"].string("");
  const auto* registered = std::ranges::find(kRegisteredClasses, model["model_type"].string(""),
                                             &RegisteredClass::model_type);
  if (registered != kRegisteredClasses.end() && (declared.empty() || registered->overrules_files)) {
    return std::string(registered->name);
  }
  if (declared.ends_with("Fast")) declared.resize(declared.size() - 4);
  if (!declared.ends_with("Tokenizer")) return "";
  declared.resize(declared.size() - std::string_view("Tokenizer").size());
  return declared == "Llama" && mentions_byte_level ? "" : declared;
}

std::string llama_steps(const Json& config) {
  const bool adds_prefix = config["add_prefix_space"].boolean(true);
  const char* scheme = !adds_prefix                      ? "never"
                       : config["legacy"].boolean(false) ? "always"
                                                         : "first";
  const std::string metaspace =
      concat(R"({"type": "Metaspace", "replacement": "▁", "split": false, "prepend_scheme": ")",
             scheme, R"("})");
  return concat(R"({"model": {"byte_fallback": true}, "pre_tokenizer": )", metaspace,
                R"(, "decoder": )", metaspace, "}");
}

std::string byte_level_step(const Json& config, const char* use_regex) {
  return concat(R"({"type": "ByteLevel", "use_regex": )", use_regex, R"(, "add_prefix_space": )",
                config["add_prefix_space"].boolean(false) ? "true" : "false", "}");
}

/// `letters` is what words are made of.
std::string qwen_steps(const Json& config, const char* letters) {
  return concat(
      R"({"normalizer": {"type": "NFC"}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [)",
      R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")",
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?[)", letters, R"(]+|\\p{N}| ?[^\\s)",
      letters, R"(\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}}, )",
      byte_level_step(config, "false"), "]}}");
}

}  // namespace

TokenizerClass choose_tokenizer_class(const Json& model, const Json& config,
                                      bool mentions_byte_level) {
  const std::string name = class_name_for(model, config, mentions_byte_level);
  const auto with = [&](const std::string& steps, std::map<std::string, std::string> tokens) {
    return TokenizerClass{name, Json::parse(steps, name + "Tokenizer"), std::move(tokens)};
  };
  const auto gpt2_steps = [&](const char* normalizer) {
    return concat(R"({"normalizer": )", normalizer, R"(, "pre_tokenizer": )",
                  byte_level_step(config, "true"), "}");
  };
  const char* end = "<|endoftext|>";
  if (name == "Llama") {
    return with(llama_steps(config),
                {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}});
  }
  if (name == "Qwen2" || name == "Qwen3_5") {
    return with(qwen_steps(config, name == "Qwen2" ? R"(\\p{L})" : R"(\\p{L}\\p{M})"),
                {{"eos_token", end}, {"unk_token", end}, {"pad_token", end}});
  }
  if (name == "GPT2" || name == "GPTNeoX") {
    const bool is_neox = name == "GPTNeoX";
    return with(gpt2_steps(is_neox ? R"({"type": "NFC"})" : "null"),
                {{"bos_token", end},
                 {"eos_token", end},
                 {"unk_token", end},
                 {"pad_token", is_neox ? "<|padding|>" : ""}});
  }
  if (name == "Roberta") {
    return with(gpt2_steps("null"), {{"bos_token", "<s>"},
                                     {"eos_token", "</s>"},
                                     {"unk_token", "<unk>"},
                                     {"sep_token", "</s>"},
                                     {"pad_token", "<pad>"},
                                     {"cls_token", "<s>"},
                                     {"mask_token", "<mask>"}});
  }
  return {};
}

}  // namespace retain::detail
