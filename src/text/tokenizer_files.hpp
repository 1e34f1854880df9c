#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "formats/checkpoint/model_files.hpp"
#include "retain/tokenizer.hpp"

namespace retain::detail {

struct SharedBytes;

/// All that defines a tokenizer, by file name: tokenizer.json or tokenizer.model, and any settings.
/// With a config.json, which has only the keys that choose a class, it is read as transformers
/// reads it, and otherwise as it is written.
using TokenizerFiles = std::map<std::string, std::string>;

/// A converted model holds each of them as a U8 tensor, named by this and the file's name.
constexpr std::string_view kTokenizerTensorPrefix = "tokenizer/";

/// The directory or file that would hold the tokenizer of whatever Tokenizer::load accepts.
std::filesystem::path locate_tokenizer(const std::filesystem::path& path);

/// From whatever Tokenizer::load accepts. Empty if the model has no tokenizer; throws Error if it
/// has one of another kind.
TokenizerFiles read_tokenizer_files(const std::filesystem::path& path);

/// The same from one directory.
TokenizerFiles read_tokenizer_folder(const std::filesystem::path& folder);

/// From the bytes of one file, which `origin` names in messages.
TokenizerFiles tokenizer_files_in(const SharedBytes& content, const std::filesystem::path& origin);
TokenizerFiles tokenizer_files_in(const TensorFile& converted);

/// `origin` is where they were read from, for the messages.
Tokenizer make_tokenizer(const TokenizerFiles& files, const std::filesystem::path& origin);

}  // namespace retain::detail
