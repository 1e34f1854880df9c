// SentencePiece's tokenizer.model. The library normalises and encodes; we cut the text into parts
// that it can take one at a time.
#include "base/fail.hpp"
#include "text/sentence_piece_proto.hpp"
#include "text/tokenizer_data.hpp"

#if RETAIN_HAS_SENTENCEPIECE
#include <sentencepiece_processor.h>

#include <new>
#include <unordered_set>
#include <utility>

#include "text/unicode.hpp"
#endif

namespace retain::detail {

bool has_sentence_piece() { return RETAIN_HAS_SENTENCEPIECE != 0; }

#if RETAIN_HAS_SENTENCEPIECE

namespace {

using Processor = sentencepiece::SentencePieceProcessor;

constexpr char32_t kSpace = U'▁';

void load(Processor& processor, const std::string& proto, const std::string& name) {
  std::string reason;
  try {
    const sentencepiece::util::Status status = processor.LoadFromSerializedProto(proto);
    if (status.ok()) return;
    reason = status.message();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {  // From building its trie.
    reason = error.what();
  }
  fail(name, " is a damaged SentencePiece model: ", printable(reason));
}

class SentencePiece : public WordModel {
 public:
  SentencePiece(const SentencePieceProto& proto, const std::string& name, const Json& config)
      : is_unigram_(proto.is_unigram()),
        trims_(proto.trims()),
        adds_prefix_(proto.adds_prefix() && config["add_prefix_space"].boolean(true)),
        restarts_after_added_(config["legacy"].boolean(true)) {
    load(bare_, proto.with_prefix(false), name);
    load(prefixed_, proto.with_prefix(true), name);
    for (int id = 0; id < bare_.GetPieceSize(); ++id) {
      if (!is_special(id) && !bare_.IsByte(id)) note_characters(bare_.IdToPiece(id));
    }
  }

  const Processor& processor() const { return bare_; }
  bool adds_prefix() const { return adds_prefix_; }
  bool is_special(int id) const { return bare_.IsControl(id) || bare_.IsUnknown(id); }

  After encode(std::string_view part, After after, std::vector<Token>& tokens) const override {
    std::vector<int> ids;
    const sentencepiece::util::Status status = processor_for(part, after).Encode(part, &ids);
    if (!status.ok()) fail("SentencePiece cannot encode the text: ", printable(status.message()));
    // The library makes one token of a run of unknown characters, which a cut may have divided.
    const bool goes_on =
        after == After::unknown_character && !ids.empty() && bare_.IsUnknown(ids.front());
    tokens.insert(tokens.end(), ids.begin() + (goes_on ? 1 : 0), ids.end());
    return !ids.empty() && bare_.IsUnknown(ids.back()) ? After::unknown_character : After::part;
  }

  std::vector<std::size_t> token_starts(std::string_view part, After after) const override {
    const auto encoded = processor_for(part, after).EncodeAsImmutableProto(part);
    std::vector<std::size_t> starts;
    for (const auto& piece : encoded.pieces()) starts.push_back(piece.begin());
    return starts;
  }

  bool can_cut(std::string_view word, std::size_t place) const override {
    const Character left = last_character(word.substr(0, place));
    const Character right = first_character(word.substr(place));
    const bool is_space = word[place] == ' ';
    return is_plain(left) && (is_space || is_plain(right)) &&
           !joints_.contains(pack(left.code, is_space ? kSpace : right.code));
  }

  /// A unigram model sums its scores in float32 from the start of a part.
  bool cuts_freely() const override { return !is_unigram_; }

 private:
  void note_characters(std::string_view piece) {
    Character left = first_character(piece);
    if (left.length == piece.size()) characters_.insert(left.code);
    while (left.length > 0) {
      piece.remove_prefix(left.length);
      const Character right = first_character(piece);
      if (right.length > 0) joints_.insert(pack(left.code, right.code));
      left = right;
    }
  }

  /// Whether normalising leaves it as it is. The pieces were drawn from normalised text.
  bool is_plain(Character character) const {
    return character.code != kSpace && characters_.contains(character.code) &&
           !can_attach(character);
  }

  const Processor& processor_for(std::string_view part, After after) const {
    if (after == After::nothing || (after == After::word && restarts_after_added_)) {
      return adds_prefix_ ? prefixed_ : bare_;
    }
    // In mid-text, the prefix makes up for the white space that is trimmed from a part's start.
    const Character first = first_character(part);
    const bool is_trimmed = trims_ && (is_white_space(first) || first.code == kSpace) &&
                            bare_.EncodeAsIds(part.substr(0, first.length)).empty();
    return is_trimmed ? prefixed_ : bare_;
  }

  bool is_unigram_;
  bool trims_;
  bool adds_prefix_;
  bool restarts_after_added_;
  Processor bare_;
  Processor prefixed_;
  std::unordered_set<char32_t> characters_;
  std::unordered_set<std::uint64_t> joints_;
};

}  // namespace

TokenizerDraft read_sentence_piece(std::string_view bytes, const std::string& name,
                                   const Json& config) {
  auto model = std::make_unique<SentencePiece>(SentencePieceProto(bytes, name), name, config);
  const Processor& processor = model->processor();
  TokenizerDraft draft;
  draft.space = "▁";
  draft.strips_first_space = model->adds_prefix();
  for (int id = 0; id < processor.GetPieceSize(); ++id) {
    const std::string piece(processor.IdToPiece(id));
    require(valid_prefix(piece) == piece.size(), name, " has a piece that is not UTF-8");
    const std::optional<char> byte = processor.IsByte(id) ? byte_named_by(piece) : std::nullopt;
    draft.entry(id).bytes = byte ? std::string(1, *byte) : draft.with_spaces(piece);
    draft.ids[piece] = id;
    if (model->is_special(id)) draft.add({.content = piece, .token = {id}, .is_special = true});
  }
  if (processor.bos_id() >= 0) draft.begin_token = processor.bos_id();
  if (processor.eos_id() >= 0) draft.end_token = processor.eos_id();
  draft.model = std::move(model);
  return draft;
}

#else

TokenizerDraft read_sentence_piece(std::string_view bytes, const std::string& name,
                                   const Json& /*config*/) {
  const SentencePieceProto valid(bytes, name);
  fail(name, " is a SentencePiece model, and this build has no SentencePiece; ",
       "install it and build again, or put the model's tokenizer.json beside it");
}

#endif

}  // namespace retain::detail
