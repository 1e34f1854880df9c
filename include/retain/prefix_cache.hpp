// Keeps the states of streams by the tokens that they have read, so that none is read twice. What
// goes on from it has the bits of a stream that read everything.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "retain/stream.hpp"

namespace retain {

namespace detail {
class CacheStore;
}

struct PrefixCacheOptions {
  /// The states that were used longest ago go to the directory, or else away. With a directory, up
  /// to half as much again, 16 MiB or four states may be waiting to be written.
  std::size_t memory_bytes = std::size_t{1} << 30;
  /// Made if it is missing. Processes may share it, and each finds what the others write. A file
  /// that is damaged, or of another model or code path, is only a miss.
  std::filesystem::path directory = {};
  std::size_t disk_bytes = std::size_t{8} << 30;
  /// Writes each state to the directory as it comes. A Scheduler's request then ends only once its
  /// states are written, so killing the process between two turns loses nothing.
  bool write_through = false;
  /// Each finds only its own states, and has an equal share of both budgets, so that none can push
  /// out another's. The names are written into the files, so they must not be secrets.
  std::vector<std::string> tenants = {""};
};

struct CacheStatistics {
  // Now. The directory is as it was after the last write.
  Index states = 0;
  std::size_t memory_bytes = 0;
  Index files = 0;
  std::size_t disk_bytes = 0;
  // Since it was made.
  Index memory_hits = 0;
  Index disk_hits = 0;
  Index misses = 0;
  Index failed_reads = 0;
  Index failed_writes = 0;
};

/// A copy is the same cache, and threads may share it. So may models.
class RETAIN_API PrefixCache {
 public:
  /// Throws Error if the directory cannot be made or written to.
  explicit PrefixCache(const PrefixCacheOptions& options = {});

  /// Keeps `stream`, which has read exactly `tokens` on the code path of `context`.
  void store(Context& context, Stream stream, std::span<const Token> tokens,
             std::string_view tenant = {});
  /// Takes `stream`, which is at its start, past as many of the first `tokens` as are known, and
  /// returns how many. Only states with its model, masks and kept tokens count.
  Index restore(Context& context, Stream& stream, std::span<const Token> tokens,
                std::string_view tenant = {});

  /// Writes what is only in memory to the directory, if there is one. Throws Error if a write
  /// failed, once it has tried them all.
  void save();

  CacheStatistics statistics() const;

 private:
  friend class detail::CacheStore;
  std::shared_ptr<detail::CacheStore> store_;
};

}  // namespace retain
