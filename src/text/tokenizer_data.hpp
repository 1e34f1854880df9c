#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "formats/json.hpp"
#include "text/added_tokens.hpp"
#include "text/normalizer.hpp"
#include "text/pre_tokenizer.hpp"
#include "text/word_model.hpp"

namespace retain::detail {

/// The inside of a Tokenizer. The steps stand in the order in which they apply.
struct TokenizerData {
  AddedTokens added_to_raw;
  Normalizer normalizer;
  AddedTokens added_to_normalized;
  PreTokenizer pre_tokenizer;
  std::unique_ptr<const WordModel> model;

  struct Entry {
    std::string bytes;
    bool is_special = false;
  };
  std::vector<Entry> vocabulary;
  bool strips_first_space = false;  ///< From decoded text.

  std::optional<std::vector<Token>> before_text;  ///< Unset if the files do not say.
  std::vector<Token> after_text;
  std::optional<Token> begin_token;
  std::optional<Token> end_token;

  /// As Python reads it: a file has lost its byte-order mark, and its lines end in "\n".
  std::optional<std::string> chat_template;
  std::string chat_template_label;  ///< Where it stands, to start a message.
  /// If there is none although the files mean to have one, a whole message that says why.
  std::string chat_template_fault;
  /// What a template may use: "bos_token", "eos_token" and so on, each with its text.
  std::map<std::string, std::string> named_tokens;
};

/// A tokenizer while it is being read.
struct TokenizerDraft : TokenizerData {
  static constexpr Index kHighestId = (Index{1} << 22) - 1;
  static constexpr std::size_t kLongestToken = 1024;

  std::unordered_map<std::string, Token> ids;  ///< By the files' own spelling.
  std::string space = " ";                     ///< How that spells a space.
  std::unordered_set<std::string> added_contents;

  /// Grows the vocabulary if need be.
  Entry& entry(Token token);
  std::string with_spaces(std::string_view spelling) const;

  struct Added {
    std::string content;
    AddedToken token = {};
    bool is_special = false;
    bool is_normalized = false;
    bool has_options = false;       ///< Whether an object names it, and not its content alone.
    bool states_normalized = true;  ///< If not, it is normalized only until it is made special.
  };
  /// Once the normalizer is known.
  void add(const Added& added);
};

/// The byte that a token such as "<0x0A>" stands for.
std::optional<char> byte_named_by(std::string_view spelling);

/// From an object with `content` and the options, as tokenizer.json and its config have them. With
/// `is_special`, it is special whatever it says.
TokenizerDraft::Added read_added_token(const Json& added, Token token, bool is_special = false);
std::string read_token_content(const Json& content);
Token read_token_id(const Json& id);

/// Whether this build has the library.
bool has_sentence_piece();
/// `config` is tokenizer_config.json, and `name` starts the messages.
TokenizerDraft read_sentence_piece(std::string_view bytes, const std::string& name,
                                   const Json& config);

}  // namespace retain::detail
