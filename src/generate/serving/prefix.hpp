// A state in the prefix cache, and what it is found by.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "retain/stream.hpp"

namespace retain::detail {

/// All but its tokens that a state depends on, and whose it is.
struct Scope {
  /// `arithmetic` is from CacheStore::arithmetic_of.
  static Scope of(const Stream& stream, const std::string& arithmetic, std::string_view tenant);

  std::string tenant;
  std::string description;
  const void* weights = nullptr;  ///< Streams of two loads of one model cannot share a batch.

  bool operator==(const Scope&) const = default;
};

struct Prefix {
  /// Whether it holds the state after each of its tokens, and not only after the last.
  bool can_be_cut() const;
  std::size_t bytes() const;

  Scope scope;
  Stream stream;
  std::vector<Token> tokens;
  /// The tokens after so many are a reply, which the next turn may render otherwise.
  Index lasting = 0;
  /// Where requests branch, so a later turn does not make it needless.
  bool is_landmark = false;
  /// Lengths at which a later prompt is likely to part from it. Its file is found by these.
  std::vector<Index> branches = {};
};

/// The best start that is known for a prompt.
struct Match {
  /// How much of `prompt` it covers. A cut leaves one token to read, for the logits.
  static Index length_for(const Prefix& prefix, std::span<const Token> prompt);
  /// Takes `stream` from its start to `length`, with room for at least `room` tokens.
  void apply(Stream& stream, Index room) const;

  std::shared_ptr<const Prefix> prefix = {};  ///< Null for a miss.
  Index length = 0;
  Index parting = 0;  ///< The furthest place where an earlier prompt went another way.
};

}  // namespace retain::detail
