// The small tokenizers in tests/data, and ways to drive them.
#pragma once

#include "retain/tokenizer.hpp"
#include "support/files.hpp"
#include "text/tokenizer_data.hpp"

namespace retain::test {

using nlohmann::json;
using Tokens = std::vector<Token>;

inline fs::path tokenizer_sample(const std::string& name) {
  return test_data() / "tokenizers" / name;
}

inline Tokenizer load_patched(const fs::path& path, const json& patch) {
  if (patch.empty()) return Tokenizer::load(path);
  json file = json::parse(read_file(path));
  file.merge_patch(patch);
  const ScratchFolder folder;
  write_file(folder / "tokenizer.json", file.dump());
  return Tokenizer::load(folder.path());
}

inline Tokens encode_in_pieces(TextEncoder& encoder, std::string_view text, std::size_t piece) {
  Tokens tokens;
  for (std::size_t first = 0; first < text.size(); first += piece) {
    encoder.push(text.substr(first, piece), tokens);
  }
  encoder.finish(tokens);
  return tokens;
}

inline std::string decode(const Tokenizer& tokenizer, const Tokens& tokens,
                          const DecoderState& state = {}) {
  TextDecoder decoder(tokenizer, state);
  std::string text;
  for (const Token token : tokens) text += decoder.push(token);
  return text.append(decoder.finish());
}

}  // namespace retain::test
