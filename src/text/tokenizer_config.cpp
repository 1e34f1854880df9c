#include "text/tokenizer_config.hpp"

#include <algorithm>
#include <map>
#include <system_error>
#include <utility>

#include "base/fail.hpp"
#include "base/strings/utf8.hpp"
#include "text/auto_tokenizer.hpp"
#include "text/tokenizer_json.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

/// A token takes one, and a merge three.
constexpr Index kMostJsonValues = Index{1} << 22;

std::string label_of(const fs::path& origin, const char* name) {
  std::error_code ignored;
  if (fs::is_directory(origin, ignored)) return origin / name;
  return origin.filename() == name ? origin.native() : concat(origin.native(), " (", name, ")");
}

/// A file that is missing says nothing.
Json json_in(const TokenizerFiles& files, const fs::path& origin, const char* name) {
  const auto found = files.find(name);
  return Json::parse(found != files.end() ? std::string_view(found->second) : "{}",
                     label_of(origin, name), kMostJsonValues);
}

/// Those that a tokenizer.json lacks. As in Hugging Face, the listed ids give only their order.
void read_further_tokens(const Json& config, TokenizerDraft& draft) {
  for (const auto& [id, listed] : listed_tokens(config)) {
    TokenizerDraft::Added added = read_added_token(listed, id);
    if (draft.added_contents.contains(added.content)) continue;
    const auto known = draft.ids.find(added.content);
    const Index token = known != draft.ids.end() ? known->second : std::ssize(draft.vocabulary);
    if (token > TokenizerDraft::kHighestId) listed.reject("but no id is left for it");
    added.token.token = static_cast<Token>(token);
    draft.add(added);
  }
}

/// A tokenizer.model has no added tokens of its own. Newer checkpoints list them with their options
/// in the config, and older ones in a file of ids.
void read_added_tokens(const Json& config, const Json& older, TokenizerDraft& draft) {
  const std::map<Token, Json> listed = listed_tokens(config);
  for (const auto& [id, added] : listed) draft.add(read_added_token(added, id));
  for (const auto& [content, id] : older.members()) {
    id.require_supported(!content.empty() && content.size() <= TokenizerDraft::kLongestToken);
    const auto token = read_token_id(id);
    if (listed.empty() && !draft.ids.contains(content)) draft.add({content, {token}});
  }
}

/// `name` is a token's content, or an object that has it.
void read_role(const Json& name, const TokenizerDraft& draft, std::optional<Token>& role) {
  if (name.is_null()) return;
  const auto found = draft.ids.find((name.is_string() ? name : name["content"]).string());
  role = found != draft.ids.end() ? std::optional(found->second) : std::nullopt;
}

/// Nothing if `flag` is missing, or is true and the tokenizer already `adds` something.
std::optional<std::vector<Token>> tokens_for(const Json& flag, std::optional<Token> token,
                                             bool adds) {
  if (flag.is_null()) return std::nullopt;
  if (!flag.boolean()) return std::vector<Token>();
  if (token) return std::vector<Token>{*token};
  if (!adds) flag.reject("but no such token is named, or the vocabulary lacks it");
  return std::nullopt;
}

void read_begin_and_end(const Json& config, const Json& older, TokenizerDraft& draft) {
  for (const Json* names : {&older, &config}) {
    read_role((*names)["bos_token"], draft, draft.begin_token);
    read_role((*names)["eos_token"], draft, draft.end_token);
  }
  for (const std::optional<Token> token : {draft.begin_token, draft.end_token}) {
    if (token) draft.entry(*token).is_special = true;
  }
  const bool adds_before = draft.before_text && !draft.before_text->empty();
  if (auto tokens = tokens_for(config["add_bos_token"], draft.begin_token, adds_before)) {
    draft.before_text = std::move(tokens);
  }
  const bool adds_after = !draft.after_text.empty();
  if (auto tokens = tokens_for(config["add_eos_token"], draft.end_token, adds_after)) {
    draft.after_text = std::move(*tokens);
  }
}

void read_named_tokens(const Json& config, const Json& older, TokenizerDraft& draft) {
  for (const Json* names : {&older, &config}) {
    for (const auto& [key, name] : names->members()) {
      if (!key.ends_with("_token") || !(name.is_string() || name.has("content"))) continue;
      draft.named_tokens[key] = (name.is_string() ? name : name["content"]).string();
    }
  }
}

/// The tokenizer's own file has the last word on the steps, and the settings only add to it.
TokenizerDraft read_as_written(const TokenizerFiles& files, const fs::path& origin,
                               const SettingsFiles& settings) {
  const bool is_json = files.contains(kTokenizerJson);
  const Json& config = settings.config;
  TokenizerDraft draft = is_json ? read_tokenizer_json(settings.tokenizer)
                                 : read_sentence_piece(files.at(kTokenizerModel),
                                                       label_of(origin, kTokenizerModel), config);
  if (is_json) {
    read_further_tokens(config, draft);
  } else {
    read_added_tokens(config, settings.added_tokens, draft);
  }
  read_begin_and_end(config, settings.special_tokens, draft);
  read_named_tokens(config, settings.special_tokens, draft);
  return draft;
}

TokenizerDraft read_as_transformers(const TokenizerFiles& files, const fs::path& origin,
                                    const SettingsFiles& settings) {
  const auto json = files.find(kTokenizerJson);
  const TokenizerClass kind = choose_tokenizer_class(
      json_in(files, origin, kModelConfig), settings.config,
      json != files.end() && json->second.find("\"ByteLevel\"") != std::string::npos);
  if (json != files.end()) return build_from_tokenizer_json(settings, kind);
  const std::string name = label_of(origin, kTokenizerModel);
  const SentencePieceProto proto(files.at(kTokenizerModel), name);
  if (kind.name == "Llama" && !proto.is_unigram()) {
    return build_from_pieces(proto, name, settings, kind);
  }
  TokenizerDraft draft = read_as_written(files, origin, settings);
  if (!draft.before_text) draft.before_text.emplace();
  return draft;
}

/// As Python reads a text file, and without a byte-order mark.
std::string as_text(std::string_view bytes, const std::string& label) {
  require(valid_prefix(bytes) == bytes.size(), label, " is not UTF-8");
  if (bytes.starts_with("\uFEFF")) bytes.remove_prefix(3);
  std::string text;
  append_replacing(bytes, "\r\n", "\n", text);
  std::ranges::replace(text, '\r', '\n');
  return text;
}

std::string default_template(const Json& entry) {
  if (!entry.is_array()) return entry.string();
  std::optional<std::string> found;
  for (const Json& named : entry.elements()) {
    if (named["name"].string() == "default") found = named["template"].string();
  }
  if (!found) entry.reject("but none of these is named default");
  return *found;
}

/// A fault here concerns only a conversation, so it is kept for one.
void read_chat_template(const TokenizerFiles& files, const fs::path& origin, const Json& config,
                        TokenizerData& data) {
  try {
    if (const auto file = files.find(kChatTemplate); file != files.end()) {
      data.chat_template_label = label_of(origin, kChatTemplate);
      data.chat_template = as_text(file->second, data.chat_template_label);
    } else if (!config["chat_template"].is_null()) {
      data.chat_template_label = concat(config.file(), ": chat_template");
      data.chat_template = default_template(config["chat_template"]);
    }
  } catch (const Error& error) {
    data.chat_template_fault = error.what();
  }
}

}  // namespace

TokenizerData parse_tokenizer(const TokenizerFiles& files, const fs::path& origin) {
  std::error_code ignored;
  require(!files.empty() || fs::is_directory(origin, ignored), origin.native(),
          " was converted without a tokenizer, and so takes only ids");
  const bool is_json = files.contains(kTokenizerJson);
  require(is_json || files.contains(kTokenizerModel), origin.native(),
          " holds no tokenizer: it has neither a tokenizer.json nor a tokenizer.model");
  const bool follows_transformers = files.contains(kModelConfig);
  const Json config = json_in(files, origin, kTokenizerConfig);
  const bool reads_ids = follows_transformers || !is_json;
  const SettingsFiles settings = {
      config, json_in(files, origin, kSpecialTokensMap),
      reads_ids ? json_in(files, origin, kAddedTokensJson) : Json::parse("{}", ""),
      json_in(files, origin, kTokenizerJson)};
  TokenizerDraft draft = follows_transformers ? read_as_transformers(files, origin, settings)
                                              : read_as_written(files, origin, settings);
  read_chat_template(files, origin, config, draft);
  return std::move(static_cast<TokenizerData&>(draft));
}

}  // namespace retain::detail
