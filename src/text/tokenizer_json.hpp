// Reads Hugging Face's tokenizer.json, and refuses any step that would change the ids if ignored.
#pragma once

#include <vector>

#include "text/tokenizer_data.hpp"

namespace retain::detail {

struct BpeRules {
  bool drops_unknown = false;      ///< What has no token is left out, and is no error.
  bool merges_every_pair = false;  ///< In the order of the ids, in place of a list of merges.
};

/// The vocabulary and the merges of `model`, with the normalizer, the pre_tokenizer, the model's
/// options and the decoder of `steps`, which has the keys of a tokenizer.json.
TokenizerDraft read_bpe(const Json& model, const Json& steps, BpeRules rules = {});

/// Appends to `pre_tokenizer`, and returns whether it is byte level.
bool read_pre_tokenizer(const Json& description, PreTokenizer& pre_tokenizer);
Spacing read_metaspace(const Json& step);

/// The steps in `step`, which may be null, one step, or a Sequence of them under `key`.
std::vector<Json> steps_of(const Json& step, const std::string& key);
std::string one_character(const Json& value);

/// Once the added tokens are known.
void read_post_processor(const Json& description, TokenizerDraft& draft);

/// All of it, as it is written.
TokenizerDraft read_tokenizer_json(const Json& file);

}  // namespace retain::detail
