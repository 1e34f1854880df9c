#include "text/token_settings.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "base/fail.hpp"

namespace retain::detail {
namespace {

using Added = TokenizerDraft::Added;

constexpr std::array kStandardRoles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                       "pad_token", "cls_token", "mask_token"};
constexpr const char* kExtraKey = "extra_special_tokens";
constexpr const char* kOlderExtraKey = "additional_special_tokens";

/// A token's content, or an object that has it. Nothing if it is null or empty.
std::optional<Added> token_named_by(const Json& name, bool is_special) {
  if (name.is_null()) return std::nullopt;
  const Json content = name.is_string() ? name : name["content"];
  if (content.string().empty()) return std::nullopt;
  if (!name.is_string()) return read_added_token(name, 0, is_special);
  return Added{.content = read_token_content(content), .is_special = true};
}

bool is_object_with_members(const Json& value) {
  return !value.is_array() && !value.members().empty();
}

class SettingsReader {
 public:
  /// The older files count only where the config has no list of its own.
  explicit SettingsReader(const SettingsFiles& files)
      : files_(files),
        is_older_(!files.config.has("added_tokens_decoder")),
        older_(is_older_ ? files.special_tokens : Json::parse("{}", "")) {}

  TokenSettings read(const std::map<std::string, std::string>& defaults,
                     const std::vector<Added>& pieces) {
    for (const char* role : kStandardRoles) read_standard_role(role);
    const bool has_list = read_list_of_extra();
    read_listed();
    add_defaults(defaults);
    read_other_roles();
    if (!has_list && !pieces.empty()) {
      result_.extra = pieces;
    } else if (!has_list) {
      append_extra(older_.has(kOlderExtraKey) ? older_[kOlderExtraKey]
                                              : files_.config[kOlderExtraKey]);
    }
    return std::move(result_);
  }

 private:
  void name(const std::string& role, const std::optional<Added>& token) {
    if (!token) return;
    const auto found =
        std::ranges::find(result_.named, role, &std::pair<std::string, Added>::first);
    if (found == result_.named.end()) {
      result_.named.emplace_back(role, *token);
    } else {
      found->second = *token;
    }
  }

  void read_standard_role(const char* role) {
    const Json value = (older_.has(role) ? older_ : files_.config)[role];
    const std::optional<Added> token = token_named_by(value, true);
    if (token && (older_.has(role) || value.is_string())) special_.insert(token->content);
    name(role, token);
  }

  void append_extra(const Json& list, bool is_older = false) {
    for (const Json& element : list.elements()) {
      const std::optional<Added> token = token_named_by(element, is_older);
      if (token && (is_older || element.is_string())) special_.insert(token->content);
      if (token) result_.extra.push_back(*token);
    }
  }

  /// Returns whether there is one. If so, any other additional_special_tokens are ignored.
  bool read_list_of_extra() {
    const Json& config = files_.config;
    const Json extra = config[kExtraKey];
    const bool is_filled = extra.is_array() ? !extra.elements().empty() : !extra.members().empty();
    bool has_list = extra.is_array() || (config.has(kExtraKey) && extra.is_null());
    if (!is_filled && config.has(kOlderExtraKey)) {
      append_extra(config[kOlderExtraKey]);
      has_list = true;
    } else if (extra.is_array()) {
      append_extra(extra);
    }
    if (older_[kExtraKey].is_array()) {
      append_extra(older_[kExtraKey], true);
      return true;
    }
    if (!older_.has(kExtraKey)) return has_list;
    result_.extra.clear();
    return older_[kExtraKey].is_null();
  }

  void read_listed() {
    for (const auto& [id, token] : listed_tokens(files_.config)) {
      result_.listed[id] = read_added_token(token, id);
    }
    if (!is_older_) return;
    for (const auto& [content, id] : files_.added_tokens.members()) {
      id.require_supported(!content.empty() && content.size() <= TokenizerDraft::kLongestToken);
      const bool is_special = special_.contains(content);
      result_.listed[read_token_id(id)] = {content, {}, is_special, !is_special};
    }
    for (const Json& token : files_.tokenizer["added_tokens"].elements()) {
      result_.listed[read_token_id(token["id"])] = read_added_token(token, 0);
    }
  }

  void add_defaults(std::map<std::string, std::string> defaults) {
    defaults.emplace("pad_token", files_.tokenizer["padding"]["pad_token"].string(""));
    std::vector<std::pair<std::string, Added>> given = std::exchange(result_.named, {});
    for (const char* role : kStandardRoles) {
      const auto found = std::ranges::find(given, role, &std::pair<std::string, Added>::first);
      if (found != given.end()) {
        result_.named.push_back(*found);
      } else if (!older_.has(role) && !files_.config.has(role) && !defaults[role].empty()) {
        name(role, Added{.content = defaults[role], .is_special = true});
      }
    }
  }

  /// Any other key that ends in "_token", and those of extra_special_tokens if that is an object.
  void read_other_roles() {
    const auto read_keys = [&](const Json& file, bool takes_strings, bool takes_objects) {
      for (const auto& [key, value] : file.members()) {
        const bool is_token =
            value.is_string() ? takes_strings : takes_objects && value.has("content");
        const bool is_standard = std::ranges::find(kStandardRoles, key) != kStandardRoles.end();
        if (is_token && key.ends_with("_token") && !is_standard) {
          name(key, token_named_by(value, true));
        }
      }
    };
    read_keys(files_.config, false, true);
    read_keys(older_, true, true);
    read_keys(files_.config, true, false);
    for (const Json& extra : {files_.config[kExtraKey], older_[kExtraKey]}) {
      if (!is_object_with_members(extra)) continue;
      for (const auto& [key, value] : extra.members()) name(key, token_named_by(value, true));
    }
  }

  const SettingsFiles& files_;
  bool is_older_;
  Json older_;
  /// Which tokens of added_tokens.json are special. One that the config names by an object is not.
  std::set<std::string> special_;
  TokenSettings result_;
};

}  // namespace

std::string TokenSettings::content_of(std::string_view role) const {
  const auto found = std::ranges::find(named, role, &std::pair<std::string, Added>::first);
  return found != named.end() ? found->second.content : "";
}

TokenSettings read_token_settings(const SettingsFiles& files,
                                  const std::map<std::string, std::string>& defaults,
                                  const std::vector<Added>& pieces) {
  return SettingsReader(files).read(defaults, pieces);
}

std::map<Token, Json> listed_tokens(const Json& config) {
  std::map<Token, Json> listed;
  for (const auto& [id, added] : config["added_tokens_decoder"].members()) {
    if (id.empty() || id.size() > 7 || id.find_first_not_of("0123456789") != std::string::npos ||
        std::stoi(id) > TokenizerDraft::kHighestId) {
      added.reject(concat("but its key must be an id up to ", TokenizerDraft::kHighestId));
    }
    listed.emplace(std::stoi(id), added);
  }
  return listed;
}

}  // namespace retain::detail
