// For some models, transformers takes only the vocabulary, the merges and the post-processor from
// tokenizer.json. A class of its own supplies the other steps.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "formats/json.hpp"

namespace retain::detail {

struct TokenizerClass {
  std::string name;  ///< Such as "Llama". Empty if the file is taken as it is written.
  std::optional<Json> steps = {};  ///< With the keys of a tokenizer.json.
  /// Such as "bos_token", where the settings do not have that key. It names none if it is empty.
  std::map<std::string, std::string> default_tokens = {};
};

/// The one that AutoTokenizer chooses, given config.json and tokenizer_config.json.
TokenizerClass choose_tokenizer_class(const Json& model, const Json& config,
                                      bool mentions_byte_level);

}  // namespace retain::detail
