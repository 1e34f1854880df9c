#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "text/added_tokens.hpp"
#include "text/bpe.hpp"
#include "text/word_pattern.hpp"

namespace retain::detail {

/// The inside of a Tokenizer. The steps stand in the order in which they apply.
struct TokenizerData {
  /// Hugging Face looks for those that are not `normalized` first, and for the others in between.
  std::array<AddedTokens, 2> added = {};
  /// Whether the text, and each stretch after an added token, gets a space if it starts with none.
  bool adds_prefix_space = false;
  WordPattern words;
  Bpe bpe = {};

  struct Entry {
    std::string bytes;
    bool is_special = false;
  };
  std::vector<Entry> vocabulary = {};
};

TokenizerData read_tokenizer_json(const std::filesystem::path& path);

}  // namespace retain::detail
