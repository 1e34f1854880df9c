// The names that are looked for in a checkpoint's directory, and what marks a converted model.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace retain::detail {

class Json;
struct TensorFile;

constexpr const char* kModelConfig = "config.json";
constexpr const char* kGenerationConfig = "generation_config.json";
constexpr const char* kModelWeights = "model.safetensors";
/// In the order in which they are tried, each whole and then as an index of shards.
inline constexpr std::array kUsualWeights = {kModelWeights, "pytorch_model.bin", "model.pt",
                                             "model.pth", "model.bin"};
constexpr const char* kIndexSuffix = ".index.json";

constexpr const char* kTokenizerJson = "tokenizer.json";
constexpr const char* kTokenizerModel = "tokenizer.model";
constexpr const char* kTokenizerConfig = "tokenizer_config.json";
constexpr const char* kSpecialTokensMap = "special_tokens_map.json";
constexpr const char* kAddedTokensJson = "added_tokens.json";
constexpr const char* kChatTemplate = "chat_template.jinja";
inline constexpr std::array kTokenizerSettings = {kTokenizerConfig, kSpecialTokensMap,
                                                  kAddedTokensJson, kChatTemplate};
/// Without a tokenizer.json or a tokenizer.model, these betray a tokenizer that we cannot read.
inline constexpr std::array kSignsOfTokenizer = {
    "vocab.json",    "merges.txt", "vocab.txt", "spiece.model", "sentencepiece.bpe.model",
    kTokenizerConfig};

/// A link that leads nowhere counts, so that it is reported as what it is.
bool is_present(const std::filesystem::path& path);

/// For a directory that holds no checkpoint. Throws Error if it holds a GGUF file in place of one.
void refuse_gguf_in(const std::filesystem::path& folder);

/// Each with its first mention. Throws Error if there are none, or if one is in another folder.
std::map<std::string, Json> shards_named_by(const Json& index);

/// One file, or the shards. Throws Error if there are none, or if several may be meant.
std::set<std::filesystem::path> files_of_weights(const std::filesystem::path& folder);

constexpr std::string_view kConvertedFormat = "retain.model";

bool is_converted(const TensorFile& file);

}  // namespace retain::detail
