#pragma once

#include <filesystem>

#include "text/tokenizer_data.hpp"
#include "text/tokenizer_files.hpp"

namespace retain::detail {

/// The tokenizer, with the settings that Hugging Face keeps beside it. `origin` is where the files
/// were read from, for the messages.
TokenizerData parse_tokenizer(const TokenizerFiles& files, const std::filesystem::path& origin);

}  // namespace retain::detail
