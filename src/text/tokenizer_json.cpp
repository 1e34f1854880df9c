// What is read of a tokenizer.json. Each kind of step may be a Sequence, and `truncation` and
// `padding` are ignored.
//
// model: BPE, with byte_fallback, unk_token, fuse_unk and ignore_merges.
// normalizer: NFC; then Prepend of one character, and Replace of a space by one.
// pre_tokenizer: up to 16 of Split, Digits and Punctuation, with any behavior and invert. One may
//   be ByteLevel, or Metaspace with any prepend_scheme. A Split may use Oniguruma's classes,
//   brackets, groups, lookaround, quantifiers and anchors, but not \W in brackets.
// added_tokens: special, normalized, single_word, lstrip and rstrip.
// post_processor: ByteLevel, and one of TemplateProcessing, RobertaProcessing and BertProcessing.
// decoder: ByteLevel, Metaspace, Replace, ByteFallback, Fuse, and then Strip of one leading space.
#include "text/tokenizer_json.hpp"

#include <array>
#include <optional>
#include <utility>

#include "base/strings/utf8.hpp"
#include "text/bpe.hpp"
#include "text/byte_alphabet.hpp"

namespace retain::detail {
namespace {

constexpr std::size_t kMostAroundText = 64;

void require_space(const Json& value) {
  if (value.string("") != " ") value.reject("but only a space is supported");
}

Normalizer read_normalizer(const Json& description) {
  Normalizer normalizer;
  for (const Json& step : steps_of(description, "normalizers")) {
    const std::string type = step["type"].string();
    if (type == "NFC" && normalizer.prefix.empty() && normalizer.space == " ") {
      normalizer.is_nfc = true;
    } else if (type == "Prepend" && normalizer.prefix.empty()) {
      normalizer.prefix = one_character(step["prepend"]);
    } else if (type == "Replace" && normalizer.space == " ") {
      step["pattern"].require_supported(step["pattern"]["String"].string("") == " ");
      normalizer.space = one_character(step["content"]);
      if (normalizer.prefix == " ") normalizer.prefix = normalizer.space;
    } else {
      step["type"].reject("but only NFC and then one Prepend and one Replace are supported");
    }
  }
  return normalizer;
}

/// The steps that encode settle what a token stands for, so little is left for the decoder to say.
void read_decoder(const Json& description, bool is_byte_level, TokenizerDraft& draft) {
  draft.space = draft.normalizer.space;
  for (const auto& step : draft.pre_tokenizer.steps) {
    const auto* spacing = std::get_if<Spacing>(&step);
    if (spacing != nullptr && spacing->space != " ") draft.space = spacing->space;
  }
  bool is_fused = false;
  for (const Json& step : steps_of(description, "decoders")) {
    const std::string type = step["type"].string();
    if ((type == "ByteLevel") != is_byte_level) {
      step["type"].reject("which does not undo the pre_tokenizer");
    } else if (type == "Metaspace") {
      const Spacing spacing = read_metaspace(step);
      draft.space = spacing.space;
      draft.strips_first_space = spacing.prefix != Spacing::Prefix::never;
    } else if (type == "Replace") {
      draft.space = one_character(step["pattern"]["String"]);
      require_space(step["content"]);
    } else if (type == "Strip" && is_fused) {
      require_space(step["content"]);
      step["stop"].require_supported(step["stop"].number(0) == 0);
      draft.strips_first_space = step["start"].integer(0, 1, 0) == 1;
    } else {
      step["type"].require_supported(is_byte_level || type == "ByteFallback" || type == "Fuse");
    }
    is_fused = is_fused || type == "Fuse";
  }
}

void require_plain_bpe(const Json& model) {
  model["dropout"].require_supported(model["dropout"].number(0) == 0);
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    model[key].require_supported(model[key].string("").empty());
  }
}

void read_vocabulary(const Json& vocabulary, const Json& model, bool is_byte_level,
                     TokenizerDraft& draft, Bpe& bpe) {
  const bool has_byte_fallback = model["byte_fallback"].boolean(false) && !is_byte_level;
  const bool ignores_merges = model["ignore_merges"].boolean(false);
  for (const auto& [spelling, id] : vocabulary.members()) {
    const Token token = read_token_id(id);
    if (spelling.empty()) id.reject("but a token cannot be empty");
    std::string& bytes = draft.entry(token).bytes;
    if (!bytes.empty()) id.reject("which another token has too");
    draft.ids[spelling] = token;

    const Character first = first_character(spelling);
    if (ignores_merges && !is_byte_level) bpe.add_whole_word(spelling, token);
    if (is_byte_level) {
      const std::optional<std::string> spelt = bytes_spelt_by(spelling);
      bytes = spelt.value_or(spelling);
      if (spelt && bytes.size() == 1) bpe.add_byte(bytes[0], token);
      if (spelt && ignores_merges) bpe.add_whole_word(bytes, token);
    } else if (const auto byte = byte_named_by(spelling); byte && has_byte_fallback) {
      bytes = *byte;
      bpe.add_byte(*byte, token);
    } else {
      bytes = draft.with_spaces(spelling);
      if (first.length == spelling.size()) bpe.add_character(first.code, token);
    }
  }
  if (draft.ids.empty()) vocabulary.reject("but must list the tokens");
  if (const auto unknown = draft.ids.find(model["unk_token"].string(""));
      unknown != draft.ids.end()) {
    bpe.set_unknown(unknown->second, model["fuse_unk"].boolean(false));
  }
}

/// A merge is "left right" in older files and ["left", "right"] in newer ones.
std::pair<std::string, std::string> sides_of(const Json& merge) {
  if (merge.is_string()) {
    const std::string both = merge.string();
    const std::size_t space = both.find(' ');
    if (space != std::string::npos) return {both.substr(0, space), both.substr(space + 1)};
  } else if (const std::vector<Json> sides = merge.elements(); sides.size() == 2) {
    return {sides[0].string(), sides[1].string()};
  }
  merge.reject("but must name two tokens");
}

void read_merges(const Json& merges, bool is_byte_level, const TokenizerDraft& draft, Bpe& bpe) {
  if (!merges.is_array()) merges.reject("but must be an array");
  for (const Json& merge : merges.elements()) {
    const auto piece = [&](const std::string& spelling) {
      const auto found = draft.ids.find(spelling);
      if (found == draft.ids.end()) merge.reject("but the vocabulary lacks " + spelling);
      const auto& [kept, token] = *found;
      return Bpe::Piece{token, is_byte_level ? draft.vocabulary[token].bytes : kept};
    };
    const auto [left, right] = sides_of(merge);
    const std::array pieces = {piece(left), piece(right), piece(left + right)};
    bpe.add_merge(pieces[0], pieces[1], pieces[2].token);
  }
}

void merge_every_pair(const TokenizerDraft& draft, Bpe& bpe) {
  std::map<Token, std::string_view> in_order;
  for (const auto& [spelling, token] : draft.ids) in_order[token] = spelling;
  for (const auto& [token, spelling] : in_order) {
    for (std::size_t cut = 1; cut < spelling.size(); ++cut) {
      const auto left = draft.ids.find(std::string(spelling.substr(0, cut)));
      if (left == draft.ids.end()) continue;
      const auto right = draft.ids.find(std::string(spelling.substr(cut)));
      if (right == draft.ids.end()) continue;
      bpe.add_merge({left->second, left->first}, {right->second, right->first}, token);
    }
  }
}

void read_added_tokens(const Json& added_tokens, TokenizerDraft& draft) {
  for (const Json& added : added_tokens.elements()) {
    const TokenizerDraft::Added token = read_added_token(added, read_token_id(added["id"]));
    // Hugging Face goes by the content and the order, whatever id the file gives.
    const auto known = draft.ids.find(token.content);
    const Index given = known != draft.ids.end() ? known->second : std::ssize(draft.ids);
    if (token.token.token != given) {
      added["id"].reject("but its place in the file makes it " + std::to_string(given));
    }
    draft.add(token);
  }
}

void append_known_id(const Json& id, const TokenizerDraft& draft, std::vector<Token>& tokens) {
  if (tokens.size() == kMostAroundText) id.reject("but too many tokens come before it");
  tokens.push_back(static_cast<Token>(id.integer(0, std::ssize(draft.vocabulary) - 1)));
}

}  // namespace

std::vector<Json> steps_of(const Json& step, const std::string& key) {
  if (step.is_null()) return {};
  if (step["type"].string() != "Sequence") return {step};
  std::vector<Json> steps;
  for (const Json& inner : step[key].elements()) {
    for (Json& leaf : steps_of(inner, key)) steps.push_back(std::move(leaf));
  }
  return steps;
}

std::string one_character(const Json& value) {
  std::string text = value.string();
  if (text.empty() || first_character(text).length != text.size()) {
    value.reject("but only one character is supported");
  }
  return text;
}

TokenizerDraft read_bpe(const Json& model, const Json& steps, BpeRules rules) {
  model["type"].require_supported(model["type"].string("BPE") == "BPE");
  require_plain_bpe(steps["model"]);
  TokenizerDraft draft;
  draft.normalizer = read_normalizer(steps["normalizer"]);
  const bool is_byte_level = read_pre_tokenizer(steps["pre_tokenizer"], draft.pre_tokenizer);
  read_decoder(steps["decoder"], is_byte_level, draft);

  auto bpe = std::make_unique<Bpe>(is_byte_level, rules.drops_unknown);
  read_vocabulary(model["vocab"], steps["model"], is_byte_level, draft, *bpe);
  if (rules.merges_every_pair) {
    merge_every_pair(draft, *bpe);
  } else {
    read_merges(model["merges"], is_byte_level, draft, *bpe);
  }
  draft.model = std::move(bpe);
  return draft;
}

void read_post_processor(const Json& description, TokenizerDraft& draft) {
  for (const Json& step : steps_of(description, "processors")) {
    const std::string type = step["type"].string();
    if (type == "ByteLevel") continue;  // It changes only offsets.
    step["type"].require_supported(!draft.before_text);
    std::vector<Token>* tokens = &draft.before_text.emplace();
    if (type == "RobertaProcessing" || type == "BertProcessing") {
      for (const char* key : {"cls", "sep"}) {
        const std::vector<Json> pair = step[key].elements();
        if (pair.size() != 2) step[key].reject("but must be a token and its id");
        append_known_id(pair[1], draft, *std::exchange(tokens, &draft.after_text));
      }
      continue;
    }
    step["type"].require_supported(type == "TemplateProcessing");
    for (const Json& piece : step["single"].elements()) {
      if (piece.has("Sequence")) {
        tokens = &draft.after_text;
        continue;
      }
      const Json ids = step["special_tokens"][piece["SpecialToken"]["id"].string()]["ids"];
      if (!ids.is_array()) ids.reject("but must be an array");
      for (const Json& id : ids.elements()) append_known_id(id, draft, *tokens);
    }
  }
}

TokenizerDraft read_tokenizer_json(const Json& file) {
  TokenizerDraft draft = read_bpe(file["model"], file);
  read_added_tokens(file["added_tokens"], draft);
  read_post_processor(file["post_processor"], draft);
  return draft;
}

}  // namespace retain::detail
