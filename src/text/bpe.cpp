#include "text/bpe.hpp"

#include <algorithm>
#include <functional>

#include "base/fail.hpp"
#include "base/strings/utf8.hpp"

namespace retain::detail {
namespace {

std::uint32_t index(char byte) { return static_cast<unsigned char>(byte); }

}  // namespace

Bpe::Bpe(bool is_byte_level, bool drops_unknown)
    : is_byte_level_(is_byte_level), drops_unknown_(drops_unknown) {
  bytes_.fill(kNone);
}

void Bpe::add_byte(char byte, Token token) {
  bytes_[index(byte)] = token;
  if (!is_byte_level_) stand_ins_.insert(token);
}

void Bpe::set_unknown(Token token, bool fuses) {
  unknown_ = token;
  fuses_unknown_ = fuses;
  stand_ins_.insert(token);
}

void Bpe::add_whole_word(const std::string& word, Token token) {
  whole_words_[word] = token;
  longest_whole_word_ = std::max(longest_whole_word_, word.size());
}

std::optional<Token> Bpe::whole_word(std::string_view word) const {
  const auto found = whole_words_.find(std::string(word));
  return found != whole_words_.end() ? std::optional(found->second) : std::nullopt;
}

void Bpe::add_merge(const Piece& left, const Piece& right, Token merged) {
  merges_[pack(left.token, right.token)] = {ranks_++, merged};
  joints_.insert(joint(left.bytes, right.bytes));
  if (stand_ins_.contains(left.token) || stand_ins_.contains(right.token)) merges_stand_ins_ = true;
}

std::uint64_t Bpe::joint(std::string_view left, std::string_view right) const {
  return is_byte_level_ ? pack(index(left.back()), index(right.front()))
                        : pack(last_character(left).code, first_character(right).code);
}

bool Bpe::can_cut(std::string_view word, std::size_t place) const {
  const std::string_view left = word.substr(0, place);
  const std::string_view right = word.substr(place);
  const std::size_t before = last_character(left).length;
  const std::size_t after = first_character(right).length;
  if (before == 0 || after == 0 || merges_stand_ins_) return false;
  // The neighbours of what is dropped can merge.
  return !joints_.contains(joint(left, right)) && !is_dropped(left.substr(place - before)) &&
         !is_dropped(right.substr(0, after));
}

bool Bpe::has_bytes_of(std::string_view character) const {
  return std::ranges::none_of(character, [&](char byte) { return bytes_[index(byte)] == kNone; });
}

/// At byte level, whether any of it is.
bool Bpe::is_dropped(std::string_view character) const {
  return drops_unknown_ && unknown_ == kNone && !has_bytes_of(character) &&
         !characters_.contains(first_character(character).code);
}

bool Bpe::append_character(std::string_view character, int start, Symbols& symbols) const {
  if (!is_byte_level_) {
    if (const auto found = characters_.find(first_character(character).code);
        found != characters_.end()) {
      symbols.push_back({found->second, start, kNone, kNone});
      return true;
    }
  }
  if (!has_bytes_of(character)) return false;
  for (const char byte : character) symbols.push_back({bytes_[index(byte)], start, kNone, kNone});
  return true;
}

Bpe::Symbols Bpe::split(std::string_view part, After& after) const {
  Symbols symbols;
  symbols.reserve(part.size());
  for (int start = 0, length = 0; start < std::ssize(part); start += length) {
    length = is_byte_level_ ? 1 : std::max<int>(first_character(part.substr(start)).length, 1);
    const std::string_view character = part.substr(start, length);
    // NeoX has no tokens for the bytes that valid UTF-8 never holds.
    const bool is_known = append_character(character, start, symbols) ||
                          (first_character(part.substr(character_start(part, start))).length == 0 &&
                           append_character("\uFFFD", start, symbols));
    if (!is_known && unknown_ == kNone) {
      if (drops_unknown_) continue;
      fail("the tokenizer has no token for '", printable(character), "'");
    }
    if (!is_known && !(fuses_unknown_ && after == After::unknown_character)) {
      symbols.push_back({unknown_, start, kNone, kNone});
    }
    after = is_known ? After::part : After::unknown_character;
  }
  return symbols;
}

const Bpe::Merge* Bpe::find_merge(const Symbols& symbols, int left) const {
  if (left == kNone || symbols[left].next == kNone) return nullptr;
  const auto found = merges_.find(pack(symbols[left].token, symbols[symbols[left].next].token));
  return found != merges_.end() ? &found->second : nullptr;
}

void Bpe::merge(Symbols& symbols) const {
  // Rank in the high half and position in the low, so that the least is the next to merge.
  std::vector<std::uint64_t> queue;
  queue.reserve(symbols.size());
  const auto offer = [&](int left) {
    if (const Merge* merge = find_merge(symbols, left)) {
      queue.push_back(pack(merge->rank, left));
      std::ranges::push_heap(queue, std::greater());
    }
  };
  for (int i = 1; i < std::ssize(symbols); ++i) {
    symbols[i - 1].next = i;
    symbols[i].previous = i - 1;
    offer(i - 1);
  }

  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater());
    const std::uint64_t offered = queue.back();
    queue.pop_back();
    const auto left = static_cast<int>(offered & 0xFFFFFFFF);
    const Merge* merge = find_merge(symbols, left);
    const bool is_stale = merge == nullptr || pack(merge->rank, left) != offered;
    if (is_stale) continue;

    Symbol& absorbed = symbols[symbols[left].next];
    symbols[left].token = merge->token;
    symbols[left].next = absorbed.next;
    if (absorbed.next != kNone) symbols[absorbed.next].previous = left;
    absorbed = {kNone, 0, kNone, kNone};
    offer(symbols[left].previous);
    offer(left);
  }
  std::erase_if(symbols, [](const Symbol& symbol) { return symbol.token == kNone; });
}

Bpe::After Bpe::encode(std::string_view part, After after, std::vector<Token>& tokens) const {
  Symbols symbols = split(part, after);
  merge(symbols);
  for (const Symbol& symbol : symbols) tokens.push_back(symbol.token);
  return after;
}

std::vector<std::size_t> Bpe::token_starts(std::string_view part, After after) const {
  Symbols symbols = split(part, after);
  merge(symbols);
  std::vector<std::size_t> starts;
  for (const Symbol& symbol : symbols) starts.push_back(symbol.start);
  return starts;
}

}  // namespace retain::detail
