#include "text/auto_tokenizer.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/fail.hpp"
#include "formats/json_text.hpp"
#include "text/tokenizer_json.hpp"

namespace retain::detail {
namespace {

using Added = TokenizerDraft::Added;

/// Hugging Face's added tokens: one that is added again keeps its id and gets the new options, and
/// once special it stays so.
class AddedVocabulary {
 public:
  explicit AddedVocabulary(TokenizerDraft& draft) : draft_(draft), next_(std::ssize(draft.ids)) {}

  bool contains(const std::string& content) const { return tokens_.contains(content); }

  void add(Added token) {
    if (const auto earlier = tokens_.find(token.content); earlier != tokens_.end()) {
      token.token.token = earlier->second.token.token;
      token.is_special = token.is_special || earlier->second.is_special;
    } else if (const auto known = draft_.ids.find(token.content); known != draft_.ids.end()) {
      token.token.token = known->second;
    } else {
      require(next_ <= TokenizerDraft::kHighestId, "the tokenizer has too many added tokens");
      token.token.token = static_cast<Token>(next_);
    }
    next_ = std::max<Index>(next_, token.token.token + 1);
    tokens_[token.content] = token;
  }

  /// The begin and end tokens are markers even if the files do not call them special.
  void finish(const TokenSettings& settings, bool splits_special) {
    const std::string begin = settings.content_of("bos_token");
    const std::string end = settings.content_of("eos_token");
    for (auto& [content, token] : tokens_) {
      token.token.stays_text = splits_special && token.is_special;
      token.is_special = token.is_special || content == begin || content == end;
      draft_.add(token);
    }
  }

 private:
  TokenizerDraft& draft_;
  Index next_;
  std::map<std::string, Added> tokens_;
};

void add_from_settings(const TokenSettings& settings, AddedVocabulary& vocabulary) {
  std::unordered_set<std::string> named;
  for (const auto& [role, token] : settings.named) named.insert(token.content);
  const auto add = [&](Added token) {
    token.is_special = token.is_special || named.contains(token.content);
    if (token.is_special && !token.states_normalized) token.is_normalized = false;
    vocabulary.add(std::move(token));
  };
  for (const auto& [id, token] : settings.listed) add(token);
  // Of two that differ only in their options the later counts, unless it repeats an earlier one.
  std::vector<Added> further;
  for (const auto& [role, token] : settings.named) further.push_back(token);
  further.insert(further.end(), settings.extra.begin(), settings.extra.end());
  std::erase_if(further, [&](const Added& token) { return vocabulary.contains(token.content); });
  std::set<std::pair<std::string, std::array<bool, 6>>> seen;
  for (const Added& one : further) {
    const std::array options = {one.has_options,       one.is_special,
                                one.is_normalized,     one.token.is_single_word,
                                one.token.strips_left, one.token.strips_right};
    if (seen.emplace(one.content, options).second) add(one);
  }
}

std::vector<Token> token_with_role(const TokenizerDraft& draft, const char* role) {
  const auto found = draft.named_tokens.find(role);
  if (found == draft.named_tokens.end()) return {};
  return {draft.ids.at(found->second)};
}

void add_tokens(const SettingsFiles& files, const TokenizerClass& kind,
                const std::vector<Added>& pieces, TokenizerDraft& draft) {
  const TokenSettings settings = read_token_settings(files, kind.default_tokens, pieces);
  AddedVocabulary vocabulary(draft);
  if (!kind.steps) {
    for (const Json& token : files.tokenizer["added_tokens"].elements()) {
      vocabulary.add(read_added_token(token, 0));
    }
  }
  add_from_settings(settings, vocabulary);
  if (kind.name == "Qwen2") {
    // It adds its special tokens once more, without their options.
    const auto add_bare = [&](const Added& token) {
      vocabulary.add({.content = token.content, .is_special = true});
    };
    for (const auto& [role, token] : settings.named) add_bare(token);
    std::ranges::for_each(settings.extra, add_bare);
  }
  vocabulary.finish(settings, files.config["split_special_tokens"].boolean(false));

  for (const auto& [role, token] : settings.named) draft.named_tokens[role] = token.content;
  for (const Token token : token_with_role(draft, "eos_token")) draft.end_token = token;
}

}  // namespace

/// Beside a tokenizer.json, add_bos_token and add_eos_token have no say.
TokenizerDraft build_from_tokenizer_json(const SettingsFiles& files, const TokenizerClass& kind) {
  const Json& file = files.tokenizer;
  TokenizerDraft draft =
      read_bpe(file["model"], kind.steps.value_or(file), {.drops_unknown = true});
  add_tokens(files, kind, {}, draft);
  if (kind.name == "Roberta") {
    draft.before_text = token_with_role(draft, "cls_token");
    draft.after_text = token_with_role(draft, "sep_token");
  } else if (kind.name != "GPTNeoX") {
    read_post_processor(file["post_processor"], draft);
  }
  if (!draft.before_text) draft.before_text.emplace();
  return draft;
}

TokenizerDraft build_from_pieces(const SentencePieceProto& proto, const std::string& name,
                                 const SettingsFiles& files, const TokenizerClass& kind) {
  JsonMembers vocabulary;
  std::vector<Added> markers;
  Index count = 0;
  for (const SentencePieceProto::Piece& piece : proto.pieces(name)) {
    vocabulary[piece.text] = std::to_string(count++);
    if (piece.is_control || piece.is_user_defined) {
      markers.push_back({.content = piece.text, .is_special = piece.is_control});
    }
  }
  const Json model =
      Json::parse(concat(R"({"vocab":)", json_text(vocabulary), "}"), name, count + 2);
  TokenizerDraft draft = read_bpe(model, kind.steps.value_or(model),
                                  {.drops_unknown = true, .merges_every_pair = true});
  add_tokens(files, kind, markers, draft);
  const auto asked_for = [&](const char* flag, const char* role) {
    return files.config[flag].boolean(false) ? token_with_role(draft, role) : std::vector<Token>();
  };
  draft.before_text = asked_for("add_bos_token", "bos_token");
  draft.after_text = asked_for("add_eos_token", "eos_token");
  return draft;
}

}  // namespace retain::detail
