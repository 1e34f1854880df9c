#include "text/bpe.hpp"

#include <algorithm>
#include <functional>

#include "core/fail.hpp"

namespace retain::detail {
namespace {

std::uint64_t pack(std::uint32_t high, std::uint32_t low) {
  return std::uint64_t{high} << 32 | low;
}

}  // namespace

void Bpe::add_merge(const Piece& left, const Piece& right, Token merged) {
  merges_[pack(left.token, right.token)] = {ranks_++, merged};
  joints_.set(index(left.bytes.back()) << 8 | index(right.bytes.front()));
}

const Bpe::Merge* Bpe::find_merge(const std::vector<Scratch::Symbol>& symbols, int left) const {
  if (left == kNone || symbols[left].next == kNone) return nullptr;
  const auto found = merges_.find(pack(symbols[left].token, symbols[symbols[left].next].token));
  return found != merges_.end() ? &found->second : nullptr;
}

void Bpe::encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const {
  auto& symbols = scratch.symbols_;
  auto& queue = scratch.queue_;
  const auto offer = [&](int left) {
    if (const Merge* merge = find_merge(symbols, left)) {
      queue.push_back(pack(merge->rank, left));
      std::ranges::push_heap(queue, std::greater());
    }
  };

  const auto length = static_cast<int>(word.size());
  symbols.clear();
  for (int i = 0; i < length; ++i) {
    const Token token = byte_tokens_[index(word[i])];
    require(token != kNone, "the tokenizer has no token for the byte ", index(word[i]));
    symbols.push_back({token, i > 0 ? i - 1 : kNone, i + 1 < length ? i + 1 : kNone});
  }
  for (int i = 0; i < length; ++i) offer(i);

  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater());
    const std::uint64_t offered = queue.back();
    queue.pop_back();
    const auto left = static_cast<int>(offered & 0xFFFFFFFF);
    const Merge* merge = find_merge(symbols, left);
    const bool is_stale = merge == nullptr || pack(merge->rank, left) != offered;
    if (is_stale) continue;

    Scratch::Symbol& absorbed = symbols[symbols[left].next];
    symbols[left].token = merge->token;
    symbols[left].next = absorbed.next;
    if (absorbed.next != kNone) symbols[absorbed.next].previous = left;
    absorbed.next = kNone;
    offer(symbols[left].previous);
    offer(left);
  }
  for (int i = 0; i != kNone; i = symbols[i].next) tokens.push_back(symbols[i].token);
}

}  // namespace retain::detail
