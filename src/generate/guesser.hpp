#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "retain/model.hpp"

namespace retain::detail {

/// Guesses that a text goes on as it did where its last tokens stood before. It learns how often
/// that has been right, and guesses only as far as is likely.
class Guesser {
 public:
  /// How many of the last tokens it searches.
  static constexpr Index kReach = Index{1} << 14;

  /// Adds tokens that were given.
  void read(std::span<const Token> tokens) noexcept;
  /// Adds one that the model wrote, and learns from it.
  void follow(Token token) noexcept;
  void clear() noexcept;

  /// Fills the start of `room` with as many tokens as all come with that chance, and counts them.
  Index guess(std::span<Token> room, float least_chance) const noexcept;

 private:
  Token at(Index place) const { return tokens_[place % kReach]; }
  bool make_room(Index tokens) noexcept;
  void append(Token token);
  void find_match();

  Index size_ = 0;             ///< How many tokens there have been.
  std::vector<Token> tokens_;  ///< A ring of the last.
  // Chains through the places where a pair of tokens ends, by the pair's hash. A place is kept
  // modulo kReach. What a stale link finds is compared like any other place.
  std::vector<std::uint16_t> latest_;
  std::vector<std::uint16_t> earlier_;

  // The last `matched_` tokens also stood `distance_` tokens earlier.
  Index matched_ = 0;
  Index distance_ = 0;
  /// That a match goes on by a token, for matches of 2 or 3 tokens, 4 to 7, 8 to 15, and more.
  std::array<float, 4> chances_ = {0.3F, 0.55F, 0.75F, 0.9F};
};

}  // namespace retain::detail
