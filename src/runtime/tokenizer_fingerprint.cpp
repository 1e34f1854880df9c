// Goes by what a tokenizer does, and not by how its files put that.
#include <algorithm>

#include "base/files/hash.hpp"
#include "model/model_data.hpp"
#include "runtime/fingerprint.hpp"

namespace retain::detail {
namespace {

constexpr Index kMostProbes = 4096;
constexpr std::string_view kProbeSentence = "It's 12345 o'clock (cafe\xCC\x81), Mr. DARCY!";

/// Every format of tokenizer, and every version of Unicode, treats these alike.
bool is_plain_word(std::string_view text) {
  if (text.starts_with(' ')) text.remove_prefix(1);
  return !text.empty() && std::ranges::all_of(text, [](char c) {
    return c > ' ' && c <= '~' && c != '<' && c != '[';  // Those start special tokens.
  });
}

void add_counted(Hash& hash, std::string_view bytes) {
  const std::uint64_t size = bytes.size();
  hash.add({reinterpret_cast<const char*>(&size), sizeof size});
  hash.add(bytes);
}

void add_ids(Hash& hash, const Tokenizer& tokenizer, std::string_view text, bool continues) {
  std::vector<Token> ids;
  try {
    ids = tokenizer.encode(text, {.continues = continues});
  } catch (const Error&) {
    ids.clear();  // It has no token for one of the characters.
  }
  add_counted(hash, {reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(Token)});
}

}  // namespace

std::string fingerprint_of(const Tokenizer& tokenizer) {
  Hash hash;
  const Index vocabulary = tokenizer.vocabulary();
  for (Token token = 0; token < vocabulary; ++token) add_counted(hash, tokenizer.bytes(token));
  add_ids(hash, tokenizer, kProbeSentence, false);
  // A word shows whether the merges reach it, and two together which of them come first.
  std::string before;
  for (Index token = 0; token < vocabulary; token += divide_up(vocabulary, kMostProbes)) {
    const std::string word(tokenizer.bytes(static_cast<Token>(token)));
    if (!is_plain_word(word)) continue;
    add_ids(hash, tokenizer, word, true);
    add_ids(hash, tokenizer, before + word, true);
    before = word;
  }
  return hexadecimal(hash.value());
}

std::string tokenizer_fingerprint_of(const Model& model) {
  const Tokenizer* tokenizer = find_tokenizer(model);
  if (tokenizer == nullptr) return "";
  LazyTokenizer& lazy = *data_of(model).tokenizer;
  const std::scoped_lock lock(lazy.mutex);
  if (lazy.fingerprint.empty()) lazy.fingerprint = fingerprint_of(*tokenizer);
  return lazy.fingerprint;
}

}  // namespace retain::detail
