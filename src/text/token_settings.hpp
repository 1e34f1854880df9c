// The tokens that the files beside a tokenizer name, gathered as transformers gathers them.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "text/tokenizer_data.hpp"

namespace retain::detail {

/// Any of them may be an empty object.
struct SettingsFiles {
  Json config;          ///< tokenizer_config.json
  Json special_tokens;  ///< special_tokens_map.json
  Json added_tokens;    ///< added_tokens.json
  Json tokenizer;       ///< tokenizer.json
};

struct TokenSettings {
  using Added = TokenizerDraft::Added;

  std::map<Token, Added> listed;  ///< The ids give only their order.
  /// By role, such as "bos_token", in the order in which they are added.
  std::vector<std::pair<std::string, Added>> named;
  /// Special tokens that have no role.
  std::vector<Added> extra;

  /// Empty if no token has that role.
  std::string content_of(std::string_view role) const;
};

/// `defaults` are those of a TokenizerClass. `pieces` are the markers of a tokenizer.model.
TokenSettings read_token_settings(const SettingsFiles& files,
                                  const std::map<std::string, std::string>& defaults,
                                  const std::vector<TokenizerDraft::Added>& pieces);

/// From `added_tokens_decoder`.
std::map<Token, Json> listed_tokens(const Json& config);

}  // namespace retain::detail
