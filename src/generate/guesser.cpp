#include "generate/guesser.hpp"

#include <algorithm>
#include <bit>
#include <new>

namespace retain::detail {
namespace {

constexpr int kPairHashBits = 12;
constexpr Index kShortestMatch = 2;
/// A longer one is no surer.
constexpr Index kLongestMatch = 16;
constexpr int kMostPlacesTried = 16;
constexpr float kLearningRate = 1.0F / 16;

std::size_t kind_of_match(Index matched) {
  return std::bit_width(static_cast<std::size_t>(std::min(matched, kLongestMatch))) - 2;
}

std::size_t hash_of_pair(Token first, Token second) {
  const auto mixed = static_cast<std::uint32_t>(first) * 0x9E3779B1U + second;
  return mixed * 0x85EBCA6BU >> (32 - kPairHashBits);
}

}  // namespace

void Guesser::read(std::span<const Token> tokens) noexcept {
  if (tokens.empty() || !make_room(std::ssize(tokens))) return;
  for (const Token token : tokens.last(std::min<Index>(std::ssize(tokens), kReach))) append(token);
  matched_ = 0;
  find_match();
}

void Guesser::follow(Token token) noexcept {
  if (!make_room(1)) return;
  if (matched_ >= kShortestMatch) {
    const bool goes_on = at(size_ - distance_) == token;
    float& chance = chances_[kind_of_match(matched_)];
    chance += kLearningRate * (static_cast<float>(goes_on) - chance);
    matched_ = goes_on ? matched_ + 1 : 0;
  }
  append(token);
  if (matched_ < kLongestMatch) find_match();
}

void Guesser::clear() noexcept { size_ = matched_ = 0; }

Index Guesser::guess(std::span<Token> room, float least_chance) const noexcept {
  if (matched_ < kShortestMatch) return 0;
  Index count = 0;
  for (float chance = 1; count < std::ssize(room); ++count) {
    chance *= chances_[kind_of_match(matched_ + count)];
    if (chance < least_chance) break;
    room[count] = at(size_ - distance_ + count % distance_);  // A short loop comes round again.
  }
  return count;
}

/// Grows with the text, since many sessions stay short. Without memory it only guesses worse.
bool Guesser::make_room(Index tokens) noexcept {
  const std::size_t room =
      std::bit_ceil(static_cast<std::size_t>(std::min(size_ + tokens, kReach)));
  if (room <= tokens_.size()) return true;
  try {
    latest_.resize(std::size_t{1} << kPairHashBits);
    earlier_.resize(room);
    tokens_.resize(room);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

void Guesser::append(Token token) {
  const auto place = static_cast<std::uint16_t>(size_ % kReach);
  std::uint16_t& latest = latest_[hash_of_pair(size_ > 0 ? at(size_ - 1) : 0, token)];
  earlier_[place] = latest;
  latest = place;
  tokens_[place] = token;
  ++size_;
}

/// Takes the longest, and of those the present one or else the nearest.
void Guesser::find_match() {
  const Index last = size_ - 1;
  const Index held = std::min(size_, kReach);
  Index distance = 0;
  for (int tried = 0; tried < kMostPlacesTried; ++tried) {
    const Index further = (last + kReach - earlier_[(last - distance) % kReach]) % kReach;
    if (further <= distance || further >= held) return;
    distance = further;
    const Index most = std::min(kLongestMatch, held - distance);
    Index length = 0;
    while (length < most && at(last - length) == at(last - length - distance)) ++length;
    if (length >= kShortestMatch && length > matched_) {
      matched_ = length;
      distance_ = distance;
    }
  }
}

}  // namespace retain::detail
