// SentencePiece's tokenizer.model is a protocol buffer. The library reads it, but keeps its
// settings to itself, and takes some of the file on trust.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace retain::detail {

class SentencePieceProto {
 public:
  /// Throws Error if the file is damaged, or of a kind that cannot be encoded in parts.
  SentencePieceProto(std::string_view bytes, const std::string& name);

  bool is_unigram() const { return is_unigram_; }
  bool adds_prefix() const { return adds_prefix_; }
  /// Whether runs of white space become one space, and none at either end of a text.
  bool trims() const { return trims_; }

  struct Piece {
    std::string text;
    bool is_control = false;
    bool is_user_defined = false;
  };
  /// In the order of their ids.
  std::vector<Piece> pieces(const std::string& name) const;

  /// The same model, but for whether a space goes before each text.
  std::string with_prefix(bool adds_prefix) const;

 private:
  void read_trainer(std::string_view message, const std::string& name);
  void read_normalizer(std::string_view message, const std::string& name);

  std::string kept_;
  bool is_unigram_ = true;
  bool adds_prefix_ = true;
  bool trims_ = true;
};

}  // namespace retain::detail
