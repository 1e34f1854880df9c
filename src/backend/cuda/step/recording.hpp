#pragma once

#include <cstddef>
#include <cstring>
#include <functional>
#include <iterator>
#include <list>
#include <span>
#include <type_traits>
#include <unordered_set>
#include <vector>

#include "backend/cuda/runtime/graphs.hpp"
#include "backend/cuda/step/buffer.hpp"

namespace retain::cuda::detail {

/// The launches of one step, which run as one graph. Steps with equal launches replay one graph, so
/// all that differs between two steps of one size belongs in tables.
///
/// Recording may throw NoDeviceMemory, and running does not. What has been recorded once, even if
/// it was discarded, can be recorded again without allocating on the device. For one caller at a
/// time. Every address that it gives is on the device, at a multiple of 256.
class Recording {
 public:
  /// Beyond these, the graph that was used longest ago makes way.
  static constexpr std::size_t kMostGraphs = 64;

  /// For the current device. Throws Error, saying what is missing, if there is none.
  Recording() : device_(describe_device()) {}

  const Device& device() const { return device_; }
  int multiprocessors() const { return device_.multiprocessors; }

  /// It starts when the launch before has ended. With no blocks it is left out.
  template <class Call>
  void launch(gpu::Entry entry, Index blocks, int threads, Call call) {
    static_assert(std::is_trivially_copyable_v<Call>);
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&call);  // Its bytes are compared with those of earlier steps.
#endif
    add_launch(entry, blocks, threads, std::as_bytes(std::span(&call, 1)));
  }

  /// Calls `change(Call&)` if the last launch is of this kernel, so that it can take on the next
  /// operation too. Returns whether that returned true, and else keeps the call as it was.
  template <class Call, class Change>
  bool amend(gpu::Entry entry, const Change& change) {
    if (work_.launches.empty() || work_.launches.back().function != entry.function) return false;
    std::byte* place = &work_.calls[work_.launches.back().call];
    Call call;
    std::memcpy(&call, place, sizeof call);
    if (!change(call)) return false;
    std::memcpy(place, &call, sizeof call);
    return true;
  }

  /// Where a copy of this vector or span will lie during the step.
  template <class Range>
  auto table(const Range& rows) {
    using Row = std::iter_value_t<decltype(std::begin(rows))>;
    return reinterpret_cast<const Row*>(add_table(std::as_bytes(std::span(rows))));
  }
  /// Where the step must leave what `run` then copies to `host`.
  template <class T>
  T* result(std::span<T> host) {
    return reinterpret_cast<T*>(add_result(std::as_writable_bytes(host)));
  }
  /// Uninitialised, and the caller's until the step ends.
  template <class T>
  T* temporary(Index count) {
    return reinterpret_cast<T*>(temporaries_.take(count * sizeof(T)).device);
  }
  /// Uninitialised, and the caller's until the next call.
  char* scratch(std::size_t bytes);

  /// `run` calls it once the results are back, in the order of these calls.
  void then(std::function<void()> action) { actions_.push_back(std::move(action)); }

  /// Runs the step, waits for it, and starts the next.
  void run();
  /// Starts the step again.
  void discard();

 private:
  /// Memory that is handed out piece after piece. It grows by new blocks, so no address changes.
  class Pile {
   public:
    struct Place {
      char* device = nullptr;
      char* host = nullptr;
    };

    /// With `is_mirrored`, each piece has a twin in pinned memory.
    explicit Pile(bool is_mirrored) : is_mirrored_(is_mirrored) {}

    Place take(std::size_t bytes);
    void take_back_all();
    /// Adds the copies of all that has been taken.
    void list_transfers(bool to_device, std::vector<Transfer>& transfers) const;

   private:
    struct Block {
      Buffer device;
      PinnedMemory host;
      std::size_t used = 0;
    };

    bool is_mirrored_;
    std::vector<Block> blocks_;
  };

  struct Delivery {
    std::span<std::byte> to;
    const char* from;
  };
  struct Known {
    Work work;
    Graph graph;
  };

  void add_launch(gpu::Entry entry, Index blocks, int threads, std::span<const std::byte> call);
  const char* add_table(std::span<const std::byte> rows);
  char* add_result(std::span<std::byte> host);
  /// Null if there is no memory for one.
  const Graph* find_graph();

  Device device_;
  std::unordered_set<const void*> loaded_;
  Pile tables_{true}, results_{true}, temporaries_{false}, scratch_{false};
  Work work_;
  std::vector<Delivery> deliveries_;
  std::vector<std::function<void()>> actions_;
  std::list<Known> known_;  ///< The latest first.
};

}  // namespace retain::cuda::detail
