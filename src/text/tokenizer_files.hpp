#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace retain::detail {

constexpr const char* kTokenizerJson = "tokenizer.json";
constexpr const char* kTokenizerModel = "tokenizer.model";
constexpr const char* kTokenizerConfig = "tokenizer_config.json";
constexpr const char* kSpecialTokensMap = "special_tokens_map.json";
constexpr const char* kAddedTokensJson = "added_tokens.json";

/// All that defines a tokenizer, by file name: one of the first two above, and any of the others.
using TokenizerFiles = std::map<std::string, std::string>;

/// A converted model holds each of them as a U8 tensor, named by this and the file's name.
constexpr std::string_view kTokenizerTensorPrefix = "tokenizer/";

/// The directory or file that would hold the tokenizer of whatever Tokenizer::load accepts.
std::filesystem::path locate_tokenizer(const std::filesystem::path& path);

/// From whatever Tokenizer::load accepts. Empty if the model has no tokenizer.
TokenizerFiles read_tokenizer_files(const std::filesystem::path& path);

}  // namespace retain::detail
