// Saves a State, a Cache or a Stream, to a file or to the same bytes in memory, as
// docs/formats/state.md specifies. All of this links from retain::model.
//
// Saving leaves the original untouched, and a file takes the place of an earlier one only once it
// is complete. It throws Error if that one is no state, is read-only, or is another process's to
// write. What is loaded goes on as the original would, to the bit on the same code path, and has
// nothing to undo. Loading throws Error, and changes nothing, if the bytes are cut short, altered,
// of a newer version, or of another operator, model or tokenizer. Angles that differ only in their
// last bits count as the same until the position makes the difference show.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "retain/retention.hpp"
#include "retain/sampler.hpp"
#include "retain/stream.hpp"

namespace retain {

RETAIN_API void save_state(const State& state, const std::filesystem::path& path);
RETAIN_API std::vector<std::byte> save_state(const State& state);

/// `state` must belong to an operator with the same spec. It keeps its bound on undo.
RETAIN_API void load_state(State& state, const std::filesystem::path& path);
RETAIN_API void load_state(State& state, std::span<const std::byte> bytes);

RETAIN_API void save_state(const Cache& cache, const std::filesystem::path& path);
RETAIN_API std::vector<std::byte> save_state(const Cache& cache);

/// `cache` must belong to an operator with the same spec and options. It keeps its bound on undo,
/// and a causal one grows if the tokens do not fit.
RETAIN_API void load_state(Cache& cache, const std::filesystem::path& path);
RETAIN_API void load_state(Cache& cache, std::span<const std::byte> bytes);

/// What travels with a stream.
struct StreamExtras {
  std::optional<Sampler> sampler = {};
  /// Any bytes, under names of printable ASCII. Those that start with "text." are the command's.
  std::map<std::string, std::string> notes = {};
  /// In place of a sampler: the last tokens, oldest first, for a later one to remember.
  std::vector<Token> recent = {};
};

/// The first save or load for a model reads all of its weights, to take their fingerprint.
/// Throws Error if `stream` was loaded from `path`, and another process has saved there since.
RETAIN_API void save_state(const Stream& stream, const std::filesystem::path& path,
                           const StreamExtras& extras = {});
RETAIN_API std::vector<std::byte> save_state(const Stream& stream, const StreamExtras& extras = {});

/// `stream` must belong to the same model, wherever that was loaded from. It takes up the saved
/// mask unless it was made from a Model::with_mask, and the saved number of kept tokens unless it
/// was made with StreamOptions::keep; what it was given must match. It keeps its other options.
RETAIN_API StreamExtras load_state(Stream& stream, const std::filesystem::path& path);
RETAIN_API StreamExtras load_state(Stream& stream, std::span<const std::byte> bytes);

}  // namespace retain
