#pragma once

#include <memory>
#include <span>

#include "backend/cuda/resident_attention.hpp"
#include "backend/cuda/step/recording.hpp"
#include "backend/cuda/step/share.hpp"

namespace retain::cuda::detail {

/// One stream's keys and values in one layer of a model. Its functions mean what those of
/// retain::Cache and ops/attention/cache.hpp do. One that throws NoDeviceMemory changes nothing.
class DeviceCache {
 public:
  /// As CacheData::make.
  DeviceCache(std::shared_ptr<const ResidentAttention> op, const Reach& reach, Index undo,
              bool is_narrow);
  /// These cost only the rows in use, and the second allocates nothing between caches of one size.
  DeviceCache(const DeviceCache& other);
  DeviceCache& operator=(const DeviceCache& other);
  DeviceCache(DeviceCache&&) noexcept = default;
  DeviceCache& operator=(DeviceCache&&) noexcept = default;
  ~DeviceCache() = default;

  std::size_t bytes() const { return memory_.bytes(); }
  const Spec& spec() const { return ledger_.op->spec; }
  const Reach& reach() const { return ledger_.reach; }
  std::uint64_t position() const { return ledger_.start + ledger_.tokens; }

  void reserve(Index tokens);
  void match_size(const DeviceCache& other);

  /// Once a step that was recorded with it has run.
  void advance(Index tokens) noexcept;
  void undo(Index tokens);
  /// Up to kSpareRows.
  void lend_undo(Index tokens);
  void reset();

  Index held_tokens() const { return image().held_tokens(); }
  CacheContent export_content() const;
  void import_content(const CacheContent& content);
  void copy_first_tokens(const DeviceCache& from, Index tokens);

  friend void record(Recording& step, const ResidentAttention& op,
                     std::span<const Share<DeviceCache>> shares, const MixerRows& rows);

 private:
  /// All but the keys and values.
  struct Ledger {
    std::shared_ptr<const ResidentAttention> op;
    Reach reach;
    gpu::Storage storage;
    Index most_undoable;
    Index undoable = 0;
    std::uint64_t start = 0;  ///< The position of the first token.
    Index tokens = 0;         ///< Since then.
    Index rows = 0;
    bool is_full = false;  ///< Whether its ring has its whole size, and may come round.
  };

  CacheImage image() const;
  void grow(Index rows);

  Ledger ledger_;
  Buffer memory_;
};

/// Records what retain::Attention::run does. The caches are of `op`, all narrow or none, and each
/// has room for its share, which is at most kSpareRows.
void record(Recording& step, const ResidentAttention& op,
            std::span<const Share<DeviceCache>> shares, const MixerRows& rows);

}  // namespace retain::cuda::detail
