// Reads Hugging Face's tokenizer.json, and refuses any step that would change the ids if ignored.
#include <optional>
#include <unordered_map>

#include "io/json.hpp"
#include "text/tokenizer_data.hpp"
#include "text/utf8.hpp"

namespace retain::detail {
namespace {

constexpr Index kHighestId = (Index{1} << 22) - 1;
constexpr std::size_t kLongestAddedToken = 1024;

using Ids = std::unordered_map<std::string, Token>;

/// Byte-level vocabularies spell a visible Latin-1 byte as itself, and the other 68, in order, as
/// the characters from U+0100 on.
std::optional<char> byte_spelt_by(char32_t code) {
  constexpr char32_t kLow = 0x21;     // Bytes 00 to 20.
  constexpr char32_t kMiddle = 0x22;  // Bytes 7F to A0. Then comes the soft hyphen.
  if ((code > 0x20 && code < 0x7F) || (code > 0xA0 && code < 0x100 && code != 0xAD)) {
    return static_cast<char>(code);
  }
  if (code < 0x100 || code > 0x100 + kLow + kMiddle) return std::nullopt;
  const char32_t rank = code - 0x100;
  return static_cast<char>(rank < kLow ? rank : rank < kLow + kMiddle ? 0x7F + rank - kLow : 0xAD);
}

/// Nothing if `spelling` is not in that alphabet, as an added token need not be.
std::optional<std::string> bytes_spelt_by(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const auto [code, length] = first_character(spelling);
    const std::optional<char> byte = byte_spelt_by(code);
    if (!byte) return std::nullopt;
    bytes += *byte;
    spelling.remove_prefix(length);
  }
  return bytes;
}

/// The one step in `step`, which may be wrapped in a Sequence under `key`.
Json unwrap(const Json& step, const std::string& key) {
  if (step["type"].string("") != "Sequence") return step;
  const std::vector<Json> steps = step[key].elements();
  step[key].require_supported(steps.size() <= 1);
  return steps.empty() ? step[key + "[0]"] : steps[0];
}

void require_plain_bpe(const Json& model) {
  model["type"].require_supported(model["type"].string("BPE") == "BPE");
  model["dropout"].require_supported(model["dropout"].number(0) == 0);
  for (const char* key : {"byte_fallback", "ignore_merges"}) {
    model[key].require_supported(!model[key].boolean(false));
  }
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    model[key].require_supported(model[key].string("").empty());
  }
}

TokenizerData::Entry& entry_of(TokenizerData& data, Token token) {
  if (token >= std::ssize(data.vocabulary)) data.vocabulary.resize(token + 1);
  return data.vocabulary[token];
}

Ids read_vocabulary(const Json& vocab, TokenizerData& data) {
  Ids ids;
  for (const auto& [spelling, id] : vocab.members()) {
    const auto token = static_cast<Token>(id.integer(0, kHighestId));
    const std::optional<std::string> bytes = bytes_spelt_by(spelling);
    if (spelling.empty()) id.reject("but a token cannot be empty");
    if (!entry_of(data, token).bytes.empty()) id.reject("which another token has too");
    entry_of(data, token).bytes = bytes.value_or(spelling);
    if (bytes && bytes->size() == 1) data.bpe.add_byte(bytes->front(), token);
    ids[spelling] = token;
  }
  if (ids.empty()) vocab.reject("but must list the tokens");
  return ids;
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

void read_merges(const Json& merges, const Ids& ids, TokenizerData& data) {
  if (!merges.is_array()) merges.reject("but must be an array");
  for (const Json& merge : merges.elements()) {
    const auto piece = [&](const std::string& spelling) {
      const auto found = ids.find(spelling);
      if (found == ids.end()) merge.reject("but the vocabulary lacks " + spelling);
      return Bpe::Piece{found->second, data.vocabulary[found->second].bytes};
    };
    const auto [left, right] = sides_of(merge);
    const std::array pieces = {piece(left), piece(right), piece(left + right)};
    data.bpe.add_merge(pieces[0], pieces[1], pieces[2].token);
  }
}

void read_added_token(const Json& added, Ids& ids, TokenizerData& data) {
  for (const char* key : {"single_word", "lstrip", "rstrip"}) {
    added[key].require_supported(!added[key].boolean(false));
  }
  const std::string content = added["content"].string();
  added["content"].require_supported(!content.empty() && content.size() <= kLongestAddedToken);
  const auto token = static_cast<Token>(added["id"].integer(0, kHighestId));
  // Hugging Face goes by the content and the order, whatever id the file gives.
  const Token given = ids.try_emplace(content, static_cast<Token>(ids.size())).first->second;
  if (token != given) {
    added["id"].reject("but its place in the file makes it " + std::to_string(given));
  }
  const bool is_special = added["special"].boolean(false);
  data.added[added["normalized"].boolean(!is_special) ? 1 : 0].add(content, token);
  entry_of(data, token) = {content, is_special};
}

}  // namespace

TokenizerData read_tokenizer_json(const std::filesystem::path& path) {
  const Json file = Json::load(path);
  require_plain_bpe(file["model"]);
  const Json normalizer = unwrap(file["normalizer"], "normalizers");
  normalizer.require_supported(normalizer.is_null());
  const Json splitter = unwrap(file["pre_tokenizer"], "pretokenizers");
  if (splitter["type"].string("") != "ByteLevel") {
    splitter["type"].reject("but only ByteLevel is supported");
  }

  TokenizerData data = {
      .adds_prefix_space = splitter["add_prefix_space"].boolean(true),
      .words = splitter["use_regex"].boolean(true) ? WordPattern::gpt2() : WordPattern::whole()};
  Ids ids = read_vocabulary(file["model"]["vocab"], data);
  read_merges(file["model"]["merges"], ids, data);
  for (const Json& added : file["added_tokens"].elements()) read_added_token(added, ids, data);
  return data;
}

}  // namespace retain::detail
