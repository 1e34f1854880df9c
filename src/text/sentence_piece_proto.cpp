#include "text/sentence_piece_proto.hpp"

#include <cstdint>
#include <cstring>

#include "base/strings/utf8.hpp"
#include "formats/bytes.hpp"
#include "formats/lookalike.hpp"
#include "text/tokenizer_data.hpp"

namespace retain::detail {
namespace {

// A field's key is its number and its wire type.
constexpr std::uint64_t number_key(int field) { return field << 3; }
constexpr std::uint64_t bytes_key(int field) { return field << 3 | 2; }

// From sentencepiece_model.proto.
constexpr std::uint64_t kPiece = bytes_key(1);
constexpr std::uint64_t kTrainer = bytes_key(2);
constexpr std::uint64_t kNormalizer = bytes_key(3);
constexpr std::uint64_t kPieceText = bytes_key(1);
constexpr std::uint64_t kPieceType = number_key(3);
constexpr std::uint64_t kModelType = number_key(3);
constexpr std::uint64_t kSpaceAsSuffix = number_key(24);
constexpr std::uint64_t kCharacterMap = bytes_key(2);
constexpr std::uint64_t kAddsPrefix = number_key(3);
constexpr std::uint64_t kTrims = number_key(4);
constexpr std::uint64_t kEscapesSpace = number_key(5);
constexpr std::uint64_t kUnigram = 1;
constexpr std::uint64_t kBpe = 2;
constexpr std::uint64_t kControl = 3;
constexpr std::uint64_t kUserDefined = 4;

void require_well_formed(bool condition, const std::string& name) {
  require(condition, name, " is not a SentencePiece model, or is damaged");
}

std::uint64_t read_varint(ByteReader& input) {
  std::uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    require_well_formed(shift < 64, input.label());
    const auto byte = input.number<std::uint8_t>();
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
}

struct Field {
  std::uint64_t key = 0;
  std::uint64_t number = 0;
  std::string_view bytes = {};
  std::string_view whole = {};
};

Field read_field(ByteReader& input) {
  const std::string_view start = input.rest();
  Field field = {read_varint(input)};
  const std::uint64_t wire_type = field.key & 7;
  if (wire_type == 0) {
    field.number = read_varint(input);
  } else if (wire_type == 2) {
    field.bytes = input.take(read_varint(input));
  } else {
    require_well_formed(wire_type == 1 || wire_type == 5, input.label());
    input.take(wire_type == 1 ? 8 : 4);
  }
  field.whole = start.substr(0, start.size() - input.rest().size());
  return field;
}

/// A length, a double-array trie of that length, and the strings that its leaves point to. The
/// library follows the trie's offsets unchecked.
void check_character_map(std::string_view map, const std::string& name) {
  constexpr std::size_t kBlockUnits = 256;
  constexpr std::uint32_t kIsValue = 1U << 31;
  constexpr std::uint32_t kHasValue = 1U << 8;
  constexpr std::uint32_t kIsFar = 1U << 9;
  ByteReader input(map, name);
  const std::string_view trie = input.take(input.number<std::uint32_t>());
  std::vector<std::uint32_t> units(trie.size() / sizeof(std::uint32_t));
  require_well_formed(
      !units.empty() && units.size() % kBlockUnits == 0 && input.rest().ends_with('\0'), name);
  std::memcpy(units.data(), trie.data(), units.size() * sizeof(std::uint32_t));
  for (std::size_t i = 0; i < units.size(); ++i) {
    if (i > 0 && (units[i] & kIsValue) != 0) continue;
    const std::size_t children = i ^ (units[i] >> 10 << ((units[i] & kIsFar) != 0 ? 8 : 0));
    require_well_formed(children < units.size(), name);
    require_well_formed(
        (units[i] & kHasValue) == 0 || (units[children] & ~kIsValue) < input.rest().size(), name);
  }
}

}  // namespace

SentencePieceProto::SentencePieceProto(std::string_view bytes, const std::string& name) {
  refuse_lookalike(bytes, name);
  require_well_formed(bytes.starts_with(static_cast<char>(kPiece)), name);
  Index pieces = 0;
  bool has_normalizer = false;
  for (ByteReader input(bytes, name); !input.rest().empty();) {
    const Field field = read_field(input);
    if (field.key == kPiece) {
      require(pieces++ <= TokenizerDraft::kHighestId, name, " has too many pieces");
      require(field.bytes.size() <= TokenizerDraft::kLongestToken, name, " has too long a piece");
    } else if (field.key == kTrainer) {
      read_trainer(field.bytes, name);
    } else if (field.key == kNormalizer) {
      read_normalizer(field.bytes, name);
      has_normalizer = true;
    } else {
      continue;  // A self-test would fail once the prefix is changed.
    }
    kept_ += field.whole;
  }
  // It comes last, and a file that ends after any whole piece is a valid message too.
  require(has_normalizer, name, " is cut short", kGetItAgain);
}

void SentencePieceProto::read_trainer(std::string_view message, const std::string& name) {
  for (ByteReader input(message, name); !input.rest().empty();) {
    const Field field = read_field(input);
    require(field.key != kSpaceAsSuffix || field.number == 0, name,
            " sets treat_whitespace_as_suffix, which is not supported");
    if (field.key != kModelType) continue;
    is_unigram_ = field.number == kUnigram;
    require(is_unigram_ || field.number == kBpe, name,
            " has a model_type other than unigram and bpe, which is not supported");
  }
}

void SentencePieceProto::read_normalizer(std::string_view message, const std::string& name) {
  for (ByteReader input(message, name); !input.rest().empty();) {
    const Field field = read_field(input);
    if (field.key == kCharacterMap && !field.bytes.empty()) check_character_map(field.bytes, name);
    if (field.key == kAddsPrefix) adds_prefix_ = field.number != 0;
    if (field.key == kTrims) trims_ = field.number != 0;
    require(field.key != kEscapesSpace || field.number != 0, name,
            " turns escape_whitespaces off, which is not supported");
  }
}

std::vector<SentencePieceProto::Piece> SentencePieceProto::pieces(const std::string& name) const {
  std::vector<Piece> pieces;
  for (ByteReader input(kept_, name); !input.rest().empty();) {
    const Field message = read_field(input);
    if (message.key != kPiece) continue;
    Piece& piece = pieces.emplace_back();
    for (ByteReader inner(message.bytes, name); !inner.rest().empty();) {
      const Field field = read_field(inner);
      if (field.key == kPieceText) piece.text = field.bytes;
      if (field.key != kPieceType) continue;
      piece.is_control = field.number == kControl;
      piece.is_user_defined = field.number == kUserDefined;
    }
    require_well_formed(!piece.text.empty() && valid_prefix(piece.text) == piece.text.size(), name);
  }
  return pieces;
}

std::string SentencePieceProto::with_prefix(bool adds_prefix) const {
  // A message that occurs twice is merged, and of two values the later counts.
  return kept_ + std::string{kNormalizer, 2, kAddsPrefix, static_cast<char>(adds_prefix)};
}

}  // namespace retain::detail
