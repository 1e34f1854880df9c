// The small tokenizers in tests/data, and ways to drive them.
#pragma once

#include "retain/tokenizer.hpp"
#include "support/files.hpp"
#include "text/tokenizer_config.hpp"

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

inline detail::TokenizerData tokenizer_data_of(const fs::path& path) {
  return detail::parse_tokenizer(detail::read_tokenizer_files(path), path);
}

inline Tokenizer load_files(const detail::TokenizerFiles& files) {
  const ScratchFolder folder;
  for (const auto& [name, bytes] : files) write_file(folder / name, bytes);
  return Tokenizer::load(folder.path());
}

/// A converted model that has nothing else.
inline void write_carrying(const detail::TokenizerFiles& files, const fs::path& path) {
  TensorFile model;
  model.metadata["format"] = "retain.model";
  for (const auto& [name, bytes] : files) {
    model.tensors["tokenizer/" + name] =
        tensor_of("U8", {std::ssize(bytes)}, std::vector<char>(bytes.begin(), bytes.end()));
  }
  write_tensors(model, path);
}

inline std::string llama_json(const char* patch = "{}") {
  json file = json::parse(read_file(tokenizer_sample("llama.json")));
  file.merge_patch(json::parse(patch));
  return file.dump();
}

inline std::string bytes_of(const Tokenizer& tokenizer, const Tokens& tokens) {
  std::string bytes;
  for (const Token token : tokens) bytes += tokenizer.bytes(token);
  return bytes;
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
