#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>

#include "generate/serving/chores.hpp"
#include "generate/serving/state_directory.hpp"

namespace retain::detail {

/// The inside of a PrefixCache. Threads may share it.
class CacheStore {
 public:
  explicit CacheStore(PrefixCacheOptions options);
  /// Throws Error if `cache` has been moved from.
  static CacheStore& of(const PrefixCache& cache);

  /// Of each tenant.
  std::size_t memory_share() const { return options_.memory_bytes / options_.tenants.size(); }
  bool writes_through() const { return options_.write_through; }
  void require_tenant(std::string_view tenant) const;
  /// Tells apart whatever computes other bits: weights, backends, code paths and releases.
  std::string arithmetic_of(const Model& model, Context& context);

  /// Neither copies the state nor waits for a disk.
  void add(Prefix prefix);
  /// `like` is a stream at its start. It may load a file.
  Match find(const Scope& scope, const Stream& like, std::span<const Token> prompt);
  /// Calls `then` on another thread, once the writes that have been asked for are over.
  void after_writes(std::function<void()> then) { writer_.post(std::move(then)); }
  /// Waits for those.
  void wait_for_writes();
  /// Halves each shelf that has states on a device, as if its budget were that. Returns whether
  /// there was any such state.
  bool give_up_device_memory();

  void save();
  CacheStatistics statistics() const;

 private:
  using Held = std::shared_ptr<const Prefix>;
  struct Slot {
    Held prefix;
    std::size_t bytes = 0;
    bool is_outdated = false;  ///< By a later turn, so it is the first to go.
  };
  /// One tenant's states, from the one that was used longest ago.
  struct Shelf {
    std::list<Slot> slots;
    std::list<Slot> leaving;  ///< They can still be found, until they have been written.
  };

  Held shelve(Prefix prefix);
  static void outdate(Shelf& shelf, Prefix& later, std::list<Slot>& dropped);
  void shrink(Shelf& shelf, std::size_t most_bytes, std::list<Slot>& dropped);
  void write_and_drop(Shelf& shelf, std::list<Slot>::iterator slot);
  /// Returns why it failed, or nothing.
  std::string write(const Prefix& prefix);
  void measure_directory();
  void return_memory();

  const PrefixCacheOptions options_;
  std::optional<StateDirectory> directory_;
  mutable std::mutex mutex_;
  std::map<std::string, Shelf, std::less<>> shelves_;
  std::map<std::string, std::string> probes_;
  CacheStatistics statistics_;
  std::size_t added_since_return_ = 0;
  Chores writer_ = Chores(1);  ///< Last, since its chores use the rest.
};

}  // namespace retain::detail
